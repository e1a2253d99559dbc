"""Imports everything once, then forks a runner for each request.

It owns every process of the harness's making, and ends them all when its standard input closes,
which happens however the harness dies.
"""

import fcntl
import gc
import importlib
import json
import os
import select
import shutil
import signal
import traceback
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from pydantic import TypeAdapter

from tpucheck_runner.core import torchtpu
from tpucheck_runner.core.messages import Command, Fork, KillRewriter
from tpucheck_runner.core.vocabulary import VERSION
from tpucheck_runner.process import lifetime
from tpucheck_runner.process.backend import Backend
from tpucheck_runner.process.logs import cut_long_logs
from tpucheck_runner.process.memory import MemoryWatch

POLL_SECONDS = 0.1
COMMAND: TypeAdapter[Command] = TypeAdapter(Command)


class ForkServer:
    def __init__(self, backend: Backend, events: int) -> None:
        self.backend = backend
        self.events = events
        self.runners: dict[int, Fork] = {}
        self.memory = MemoryWatch()

    def emit(self, event: str, **fields: object) -> None:
        line = json.dumps({"version": VERSION, "type": event, **fields})
        os.write(self.events, line.encode() + b"\n")

    def run(self) -> None:
        wakeups, wakeup_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wakeup_writer)
        unread = b""
        while True:
            readable, _, _ = select.select([0, wakeups], [], [], POLL_SECONDS)
            if wakeups in readable:
                os.read(wakeups, 4096)
            self.reap()
            self.memory.kill_oversized({pid: each.chips_file for pid, each in self.runners.items()})
            cut_long_logs({runner.log for runner in self.runners.values()})
            if 0 in readable:
                if not (chunk := os.read(0, 65536)):
                    return
                *lines, unread = (unread + chunk).split(b"\n")
                for line in lines:
                    self.obey(line)

    def obey(self, line: bytes) -> None:
        command = COMMAND.validate_json(line)
        if isinstance(command, Fork):
            self.backend.keep_rewriter_running(command.role)
            if (pid := os.fork()) == 0:
                self.become_runner(command)
            self.runners[pid] = command
            self.emit("forked", id=command.id, pid=pid)
            return
        if isinstance(command, KillRewriter):
            self.backend.kill_rewriter()
            return
        for pid, runner in self.runners.items():
            if runner.id == command.id:
                os.kill(pid, signal.SIGKILL)

    def become_runner(self, command: Fork) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            os.close(self.events)
            lifetime.detach_runner(Path(command.log))
            from tpucheck_runner.process.runner import serve_requests

            serve_requests(command, self.backend)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def reap(self) -> None:
        for pid, status in lifetime.ended_children():
            if pid == self.backend.rewriter_pid:
                self.backend.rewriter_pid = None
            if (runner := self.runners.pop(pid, None)) is None:
                continue
            lifetime.kill_descendants(spare={*self.runners, self.backend.rewriter_pid})
            code = os.waitstatus_to_exitcode(status)
            self.emit(
                "exited",
                id=runner.id,
                code=code if code >= 0 else None,
                signal=signal.Signals(-code).name if code < 0 else None,
                outOfMemory=self.memory.explains(pid, code),
            )


def import_everything(backend: Backend, subjects: str) -> None:
    """Runs no tensor op and opens no device: thread pools do not survive a fork."""
    warnings.filterwarnings("ignore", message="<TorchTpu/(Performance|ApiStage)/")
    backend.keep_rewriter_running()
    # Imports make little garbage, and looking for it takes a fifth of their time.
    gc.disable()
    importlib.import_module("tpucheck_runner.process.runner")
    if subjects == "operators":
        importlib.import_module("tpucheck_runner.operators.entries").all_entries()
    else:
        importlib.import_module("tpucheck_runner.loading").preload()
    # libtpu must not be loaded before the fork, since each runner picks its own chip.
    if backend.name == "cpu":
        torchtpu.preload()
    # Otherwise the first collection in each runner copies every page of the parent.
    gc.freeze()
    gc.enable()


def remove_scratch(folder: Path) -> None:
    """The jobs' folders beside ours belong to the harness, for as long as it lives."""
    with suppress(OSError), (folder.parent / "owner").open() as owner:
        fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
        folder = folder.parent
    shutil.rmtree(folder, ignore_errors=True)


def end_everything(folder: Path) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    lifetime.kill_descendants(spare=set())
    remove_scratch(folder)
    os._exit(0)


def serve(requested_backend: str, folder: Path, subjects: str) -> NoReturn:
    # Whatever a library prints must not reach the channel on which events go out.
    events = os.dup(1)
    os.dup2(2, 1)
    lifetime.adopt_orphans()
    # A dying harness sends one for each of its threads, so an exception could cut the end short.
    signal.signal(signal.SIGTERM, lambda *_: end_everything(folder))
    try:
        server = ForkServer(Backend(requested_backend, folder), events)
        import_everything(server.backend, subjects)
        chips = server.backend.chips
        peak = chips[0].generation.peak_flops if chips else None
        server.emit("ready", backend=server.backend.name, chips=len(chips), peakFlops=peak)
        server.run()
    except Exception:
        traceback.print_exc()
    finally:
        end_everything(folder)
