"""One runner's life: answer the harness's requests, one at a time, on a socket of their own."""

import faulthandler
import json
import os
import socket
import traceback
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from tpucheck_runner import loading
from tpucheck_runner.blame.investigation import BlameRequest, Investigation
from tpucheck_runner.core import messages, torchtpu
from tpucheck_runner.core.exceptions import exception_facts
from tpucheck_runner.core.subject import ProblemError
from tpucheck_runner.core.vocabulary import VERSION
from tpucheck_runner.device.control import ControlRequest, control
from tpucheck_runner.device.kernels import offer_libraries
from tpucheck_runner.device.requests import DeviceRequests
from tpucheck_runner.operators.requests import OperatorRequest, OperatorRequests
from tpucheck_runner.porting.survey import survey, survey_unported
from tpucheck_runner.process.backend import Backend, short_path
from tpucheck_runner.process.dependencies import Dependencies
from tpucheck_runner.process.heap import adjust_heap
from tpucheck_runner.process.machine_lock import MachineLock
from tpucheck_runner.reference.writer import prepare_case, write_reference
from tpucheck_runner.workloads.loaded import DRAWS_FILE, LoadedModel, load_request


class Runner:
    def __init__(self, command: messages.Fork, backend: Backend) -> None:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(short_path(Path(command.socket)))
        self.channel = connection.makefile("rwb")
        # Rank 0 holds the machine for its whole group.
        self.lock = None if command.rank else MachineLock(Path(os.environ["TPUCHECK_LOCKS"]))
        self.dependencies = Dependencies()
        self.model: LoadedModel | None = None
        self.device: DeviceRequests | None = None
        self.investigation: Investigation | None = None
        self.operators: OperatorRequests | None = None
        self.command, self.backend = command, backend

    def open_device(self) -> None:
        """At the first request, whose answer can then say why no chip was to be had."""
        command, backend = self.command, self.backend
        if command.role == "host" or self.device is not None:
            return
        name = backend.name_for(command.role)
        if name == "tpu":
            backend.open_chip(command)
        self.device = DeviceRequests(name, command, self.enter_stage)
        loading.notice_device()

    def send(self, kind: str, **fields: object) -> None:
        message = {"version": VERSION, "type": kind, **fields}
        self.channel.write(json.dumps(message, allow_nan=False).encode() + b"\n")
        self.channel.flush()

    def enter_stage(self, stage: str) -> None:
        self.send("stage", stage=stage)

    def begin_run(self) -> None:
        """Each run of a reference has the whole timeout."""
        adjust_heap()
        self.send("started")

    def serve(self) -> None:
        for line in self.channel:
            try:
                request = messages.Envelope.model_validate_json(line).request
                self.send("reply", value=self.answer_in_turn(request))
            except (Exception, SystemExit) as error:
                traceback.print_exc()
                self.send("raised", exception=exception_facts(error))

    def answer_in_turn(self, request: messages.Request) -> Any:
        self.open_device()
        if isinstance(request, messages.Reserve) and self.lock:
            self.lock.reserve(request.alone)
        with self.lock.working() if self.lock else nullcontext():
            # The harness starts its clock here, so waiting for the machine costs no cell its time.
            self.send("started")
            return {} if isinstance(request, messages.Reserve) else self.answer(request)

    def answer(self, request: messages.Request) -> Any:
        is_script = isinstance(request, messages.Load) and request.kind == "script"
        if isinstance(request, messages.RunReproducer | messages.Load) and (
            is_script or request.libraries
        ):
            offer_libraries(request.libraries, on_device=self.device is not None)
        if isinstance(request, messages.Load):
            self.dependencies.watch(is_script)
            self.model = LoadedModel(request, self.enter_stage)
            return self.model.describe()
        if isinstance(request, messages.PlanSlice):
            shapes, folder = request.shapes, Path(request.folder)
            return loading.plan_slice(load_request(request), shapes, request.limit_bytes, folder)
        if isinstance(request, messages.Dependencies):
            return self.dependencies.report()
        if isinstance(request, messages.Prepare) and self.model is not None:
            return prepare_case(self.model, request.case)
        if isinstance(request, messages.Reference) and self.model is not None:
            return write_reference(self.model, request, self.begin_run)
        if self.device is None:
            raise ProblemError("environment", f"This runner cannot answer {request.type} now.")
        if isinstance(request, OperatorRequest):
            self.operators = self.operators or OperatorRequests(self.enter_stage)
            return self.operators.answer(request)
        if isinstance(request, ControlRequest) and self.model is not None:
            return control(self.model, request)
        if isinstance(request, messages.SurveyUnported):
            offer_libraries(request.libraries, on_device=True)
            torchtpu.open_device()
            return survey_unported(request)
        if isinstance(request, messages.Survey) and self.model is not None:
            torchtpu.open_device()
            return survey(self.model, request)
        if isinstance(request, BlameRequest) and self.model is not None:
            device = self.device.device_case(self.model, request.case)
            if self.investigation is None or self.investigation.device is not device:
                draws = Path(request.case.folder, DRAWS_FILE)
                self.investigation = Investigation(device, self.model.request, draws)
            return self.investigation.answer(request)
        return self.device.answer(request, self.model)


def serve_requests(command: messages.Fork, backend: Backend) -> None:
    # A crash then leaves the Python stack in the log.
    faulthandler.enable(all_threads=False)
    os.environ.update(command.variables)
    Runner(command, backend).serve()
