"""Records what a result depends on beyond the installed packages: files, folders and variables."""

import ctypes
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from tpucheck_runner.core.sources import is_installed

# Events after which the model may have read anything.
_UNTRACEABLE = (
    "subprocess.Popen",
    "os.system",
    "os.exec",
    "os.fork",
    "os.posix_spawn",
    "socket.connect",
)
_SYSTEM = ("/proc/", "/sys/", "/etc/", "/dev/shm/torch_tpu")
# These read a variable or a folder for whoever called them.
_GO_BETWEENS = ("<frozen os>", "<frozen _collections_abc>", __file__)


class Dependencies:
    def __init__(self) -> None:
        self._variables: set[str] = set()
        self._paths: set[str] = set()
        self._listed: set[str] = set()
        self._untraceable: str | None = None
        self._opened: Any = None
        self._inherited = _module_files()
        self._scratch = os.environ["TPUCHECK_SCRATCH"]

    def watch(self, is_script: bool) -> None:
        """Any model may import. Only a script reads files that its revision does not cover."""
        sys.meta_path.insert(0, self)
        if not is_script:
            return
        self._watch_native_opens()
        sys.addaudithook(self._on_event)
        for name in ("stat", "lstat", "access"):
            setattr(os, name, self._noting(getattr(os, name)))
        environment: Any = type(os.environ)
        read, iterate = environment.__getitem__, environment.__iter__

        def watched_read(variables: Any, name: str) -> Any:
            if not _is_copying_environment():
                self._variables.add(os.fsdecode(name))
            return read(variables, name)

        def watched_iteration(variables: Any) -> Any:
            if not is_installed(_caller().f_code.co_filename):
                self._untraceable = "it reads the whole environment"
            return iterate(variables)

        environment.__getitem__, environment.__iter__ = watched_read, watched_iteration

    def report(self) -> dict[str, Any]:
        modules = self._notable(_module_files())
        opened = os.pread(self._opened.fileno(), 1 << 30, 0) if self._opened else b""
        paths = {*self._paths, *map(os.fsdecode, filter(None, opened.split(b"\0")))}
        report = {
            "modules": modules,
            "inherited": self._notable(self._inherited),
            "files": sorted({*modules, *self._notable(paths)}),
            "folders": self._notable(self._listed),
            "variables": sorted(self._variables),
        }
        return {**report, "untraceable": self._untraceable} if self._untraceable else report

    def find_spec(self, name: str, folders: Sequence[str] | None, target: Any = None) -> None:
        """Finds nothing, and notes each place where a new file would be found first."""
        for folder in sys.path if folders is None else folders:
            stem = Path(folder, name.rpartition(".")[2]).absolute()
            self._paths |= {f"{stem}.py", f"{stem}/__init__.py"}

    def _notable(self, paths: set[str]) -> list[str]:
        def matters(path: str) -> bool:
            is_device = path.startswith("/dev/") and not path.startswith("/dev/shm/")
            ignored = is_device or f"{path}/".startswith((*_SYSTEM, self._scratch))
            return not ignored and not is_installed(f"{path}/") and "/__pycache__/" not in path

        return sorted(filter(matters, paths))

    def _watch_native_opens(self) -> None:
        """Libraries such as safetensors open files where Python cannot see it."""
        try:
            start = ctypes.CDLL(None).TpucheckNoteOpensIn
        except AttributeError:
            self._untraceable = "the library that sees files being opened is not loaded"
            return
        self._opened = tempfile.TemporaryFile("a+b", dir=self._scratch)  # noqa: SIM115
        start(self._opened.fileno())

    def _noting(self, look: Callable[..., Any]) -> Callable[..., Any]:
        def noting(path: Any, *args: Any, **options: Any) -> Any:
            self._paths.update(_absolute(path))
            return look(path, *args, **options)

        return noting

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.listdir", "os.scandir"):
            if not _caller().f_code.co_filename.startswith("<frozen importlib"):
                self._listed.update(
                    _absolute("." if arguments[0] is None else arguments[0])
                    if _is_in_model()
                    else ()
                )
        elif event == "ctypes.dlopen" and "/" in str(arguments[0]):
            self._paths.update(_absolute(arguments[0]) if _is_in_model() else ())
        elif event in _UNTRACEABLE and _is_in_model():
            self._untraceable = f"it calls {event}"


def _module_files() -> set[str]:
    files = (getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values()))
    return {file for file in files if isinstance(file, str) and file.startswith("/")}


def _absolute(path: Any) -> list[str]:
    is_path = isinstance(path, str | bytes | os.PathLike)
    return [str(Path(os.fsdecode(path)).absolute())] if is_path else []


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename in _GO_BETWEENS:
        frame = frame.f_back
    return frame


def _is_copying_environment() -> bool:
    """A library that starts a process copies every variable, and depends on none."""
    frame = sys._getframe(2)
    return frame.f_code.co_name in ("__iter__", "copy") and frame.f_code.co_filename in _GO_BETWEENS


def _is_in_model() -> bool:
    """True under the model's own code, unless an installed package is being imported there."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if file.startswith("<frozen importlib"):
            return False
        if file.startswith("/") and not is_installed(file):
            return True
        frame = frame.f_back
    return False
