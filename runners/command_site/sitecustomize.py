"""`tpucheck exec` puts this folder on PYTHONPATH, so each Python of the command runs it."""

import importlib
import importlib.util
import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any


class AfterTorch:
    """Brings the device up once torch is imported, so that no other Python pays for it."""

    def __init__(self) -> None:
        self.searching = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self.searching:
            return None
        self.searching = True
        spec = importlib.util.find_spec(name)
        self.searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_start(module: ModuleType) -> None:
                execute(module)
                importlib.import_module("tpucheck_runner.command.start").start()

            vars(spec.loader)["exec_module"] = execute_and_start
        return spec


sys.meta_path.insert(0, AfterTorch())
# The environment's own file of this name, which ours hides, must still run.
sys.path.remove(str(Path(__file__).parent))
ours = sys.modules.pop(__name__)
with suppress(ModuleNotFoundError):
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, ours)
# A script may import a package for CUDA before it imports torch.
if os.environ.get("TPUCHECK_EXEC_WATCH") == "port":
    importlib.import_module("torch")
