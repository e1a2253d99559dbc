"""Runs a reproducer's own script, as its reader may have edited it."""

import io
import runpy
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.inputs.problems import describe


def run_reproducer(folder: Path) -> dict[str, Any]:
    script, printed = str(folder / "repro.py"), io.StringIO()
    sys.argv, sys.dont_write_bytecode = [script], True
    sys.path.insert(0, str(folder))
    code: object = 0
    try:
        with redirect_stdout(printed):
            runpy.run_path(script, run_name="__main__")
    except SystemExit as end:
        code = end.code
    except AssertionError as error:
        code = describe(error)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        is_loading = any(frame.filename == script and frame.name == "load" for frame in frames)
        # What the device raises. A slip in an edit must not pass for the failure.
        if isinstance(error, RuntimeError) and not is_loading:
            raise
        raise ProblemError("load", f"repro.py does not run: {describe(error)}") from error
    said = [printed.getvalue().strip(), code if isinstance(code, str) else ""]
    return {"passed": not code, "message": "\n".join(filter(None, said)) or "It printed nothing."}
