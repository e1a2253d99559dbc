"""Requests from the harness. src/protocol/runner.ts holds the other side of this contract."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from pydantic.alias_generators import to_camel

VERSION = 1

Mode = Literal["strict", "debug", "fuse", "compile", "export"]
Precision = Literal["medium", "high", "highest"]
PRECISIONS: tuple[Precision, ...] = ("medium", "high", "highest")


class Message(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True)


class CaseKey(Message):
    workload: Literal["forward", "train", "generate", "shapes", "bfloat16"]
    variant: str
    # Holds the case's reference, and what the device needs of it, such as the tokens to force.
    folder: str


class CellRequest(Message):
    case: CaseKey
    mode: Mode
    precision: Precision


class Load(Message):
    type: Literal["load"]
    kind: Literal["folder", "script", "arch", "config"]
    location: str
    key: str
    base_location: str | None = None
    allow_remote_code: bool
    allow_pickle: bool
    # Builds the full-size model with no weights, for the TPU compiler alone.
    weightless: bool = False
    seed: int
    batch: int | None = None
    length: int | None = None
    inputs_file: str | None = None


class ListDependencies(Message):
    type: Literal["dependencies"]


class Prepare(Message):
    type: Literal["prepare"]
    case: CaseKey


class RecordDraws(CellRequest):
    type: Literal["recordDraws"]


class Reference(Message):
    type: Literal["reference"]
    case: CaseKey
    precisions: list[Precision]
    function_errors: dict[str, float]
    tpu_function_errors: dict[str, float]
    rounds_vector_products: bool
    # Whether the case's folder holds the random numbers that the device drew.
    device_draws: bool


class Execute(CellRequest):
    type: Literal["execute"]
    file: str
    # Modules that run at another precision than the rest.
    raised: dict[str, Precision] = Field(default_factory=dict)


class Audit(CellRequest):
    type: Literal["audit"]
    # Operators whose lowering is searched for matrix products.
    suspects: list[str]


class Diagnose(CellRequest):
    type: Literal["diagnose"]


class TraceOnCpu(CellRequest):
    type: Literal["traceOnCpu"]
    output: str


class Graph(Message):
    type: Literal["graph"]
    case: CaseKey
    precision: Precision
    file: str


class Reserve(Message):
    type: Literal["reserve"]
    # False shares the machine with other work, and keeps only timings out.
    alone: bool


class Time(CellRequest):
    type: Literal["time"]
    change_shape: bool
    profile_file: str | None = None


class TimeOnCpu(Message):
    type: Literal["timeOnCpu"]
    case: CaseKey


class ProbeModules(CellRequest):
    type: Literal["probeModules"]
    # The tensor that mismatched, which says in which call and module to look.
    output: str
    rounds_vector_products: bool
    factor: float
    floor: float


class ExecuteProbed(CellRequest):
    type: Literal["executeProbed"]
    file: str


class Trace(CellRequest):
    type: Literal["trace"]
    trail_file: str


class Reproduce(CellRequest):
    type: Literal["reproduce"]
    folder: str
    module: str
    factor: float
    floor: float
    # Files that a `.py` model imports.
    sources: list[str]
    # False where running the module again would only crash or hang.
    lower: bool


class RunReproducer(Message):
    type: Literal["runReproducer"]
    folder: str


class ListModules(Message):
    type: Literal["listModules"]
    case: CaseKey


class Canary(Message):
    type: Literal["canary"]


class Probe(Message):
    type: Literal["probe"]
    name: str


Request = Annotated[
    Load
    | ListDependencies
    | Prepare
    | RecordDraws
    | Reference
    | Execute
    | Audit
    | Diagnose
    | TraceOnCpu
    | Graph
    | Reserve
    | Time
    | TimeOnCpu
    | ProbeModules
    | ExecuteProbed
    | Trace
    | Reproduce
    | RunReproducer
    | ListModules
    | Canary
    | Probe,
    Field(discriminator="type"),
]


class Envelope(Message):
    version: Literal[1]
    request: Request


class Fork(Message):
    version: Literal[1]
    type: Literal["fork"]
    id: int
    role: Literal["host", "device"]
    socket: str
    log: str
    # Where the bridge notes what it does for this runner.
    journal: str
    reuse_programs: bool


class Kill(Message):
    version: Literal[1]
    type: Literal["kill"]
    id: int


class KillRewriter(Message):
    version: Literal[1]
    type: Literal["killRewriter"]


Control = Fork | Kill | KillRewriter
CONTROL: TypeAdapter[Control] = TypeAdapter(Annotated[Control, Field(discriminator="type")])
