"""Records the files and variables that a `.py` model reads, since each can change its result."""

import os
import site
import sys
import sysconfig
from pathlib import Path
from typing import Any


class Dependencies:
    def __init__(self) -> None:
        self.variables: set[str] = set()
        self._paths: set[str] = set()
        installed = [*site.getsitepackages(), sysconfig.get_path("stdlib")]
        installed += [entry for entry in sys.path if entry.endswith("site-packages")]
        ours = [str(Path(__file__).parents[2]), os.environ["TPUCHECK_SCRATCH"]]
        self._ignored = (*installed, *ours, "/proc/", "/sys/", "/dev/")
        self._earlier_modules = set(sys.modules)

    def watch(self) -> None:
        sys.addaudithook(self._on_event)
        read_variable, stat = type(os.environ).__getitem__, os.stat

        def watched_variable(environment: Any, name: str) -> str:
            if self._called_by_model():
                self.variables.add(name)
            return str(read_variable(environment, name))

        def watched_stat(path: Any, **options: Any) -> os.stat_result:
            self._note(path)
            return stat(path, **options)

        type(os.environ).__getitem__ = watched_variable  # type: ignore[method-assign]
        os.stat = watched_stat

    def modules(self) -> list[str]:
        """Source files that were imported from outside the installed packages."""
        new = (
            module
            for name, module in list(sys.modules.items())
            if name not in self._earlier_modules
        )
        files = (vars(module).get("__file__") for module in new if hasattr(module, "__dict__"))
        absolute = {file for file in files if isinstance(file, str) and Path(file).is_absolute()}
        return sorted(file for file in absolute if not file.startswith(self._ignored))

    def files(self) -> list[str]:
        return sorted({*self.modules(), *self._paths})

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_CREAT):
            self._note(arguments[0])

    def _note(self, path: Any) -> None:
        if isinstance(path, str | bytes | os.PathLike) and self._called_by_model():
            absolute = str(Path(os.fsdecode(path)).absolute())
            if not absolute.startswith(self._ignored):
                self._paths.add(absolute)

    def _called_by_model(self) -> bool:
        """True for the model's own code, and for a library function that it called directly."""
        frame = sys._getframe(1)
        for _ in range(8):
            if frame.f_back is None:
                return False
            frame = frame.f_back
            file = frame.f_code.co_filename
            if file.startswith("<frozen importlib") or frame.f_code.co_name == "_call_impl":
                return False
            if file.startswith("/") and not file.startswith(self._ignored):
                return True
        return False
