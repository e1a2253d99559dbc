"""Generated from src/protocol/runner.ts by `npm run lint -- --fix`. Do not edit."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypeAliasType

Version = TypeAliasType("Version", Literal[1])


Attention = TypeAliasType("Attention", Literal["default", "math"])


Mode = TypeAliasType("Mode", Literal["strict", "debug", "fuse", "compile", "export"])


Precision = TypeAliasType("Precision", Literal["medium", "high", "highest"])


class Rule(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    factor: float
    floor: float


class Size(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    batch: int
    length: int
    needs_length: Annotated[bool | None, Field(alias="needsLength")] = None


class Case(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    program: str
    dtype: Literal["float32", "bfloat16", "autocast"]
    steps: int | None = None
    size: Size | None = None
    batch_bound: Annotated[int | None, Field(alias="batchBound")] = None
    parallel: Literal["ddp", "fsdp", "tp", "custom"] | None = None
    attention: Attention
    folder: str


class OperatorCase(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    dtype: Literal["float32", "bfloat16", "autocast"]
    attention: Attention
    name: str
    backward: bool
    seed: int


class Fork(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    version: Version
    type: Literal["fork"]
    id: int
    role: Literal["host", "device", "emulated"]
    socket: str
    log: str
    journal: str
    reuse_programs: Annotated[bool, Field(alias="reusePrograms")]
    rank: int
    ranks: int
    chips_file: Annotated[str, Field(alias="chipsFile")]
    variables: dict[str, str]


class Kill(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    version: Version
    type: Literal["kill"]
    id: int


class KillRewriter(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    version: Version
    type: Literal["killRewriter"]


class Load(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    kind: Literal["folder", "script", "arch", "config"]
    location: str
    key: str
    module: str | None = None
    builder: str | None = None
    library: Literal["timm", "torchvision", "diffusers"] | None = None
    base_location: Annotated[str | None, Field(alias="baseLocation")] = None
    allow_remote_code: Annotated[bool, Field(alias="allowRemoteCode")]
    allow_pickle: Annotated[bool, Field(alias="allowPickle")]
    weightless: bool | None = None
    seed: int
    batch: int | None = None
    length: int | None = None
    inputs_file: Annotated[str | None, Field(alias="inputsFile")] = None
    texts: list[list[str]] | None = None
    libraries: str | None = None
    type: Literal["load"]


class PlanSlice(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    kind: Literal["folder", "script", "arch", "config"]
    location: str
    key: str
    module: str | None = None
    builder: str | None = None
    library: Literal["timm", "torchvision", "diffusers"] | None = None
    base_location: Annotated[str | None, Field(alias="baseLocation")] = None
    allow_remote_code: Annotated[bool, Field(alias="allowRemoteCode")]
    allow_pickle: Annotated[bool, Field(alias="allowPickle")]
    weightless: bool | None = None
    seed: int
    batch: int | None = None
    length: int | None = None
    inputs_file: Annotated[str | None, Field(alias="inputsFile")] = None
    texts: list[list[str]] | None = None
    libraries: str | None = None
    shapes: dict[str, list[int]]
    limit_bytes: Annotated[float, Field(alias="limitBytes")]
    folder: str
    type: Literal["planSlice"]


class Dependencies(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    type: Literal["dependencies"]


class Prepare(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    type: Literal["prepare"]


class RecordDraws(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    mode: Mode
    precision: Precision
    type: Literal["recordDraws"]


class Reference(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    precisions: list[Precision]
    function_errors: Annotated[dict[str, float], Field(alias="functionErrors")]
    tpu_function_errors: Annotated[dict[str, float], Field(alias="tpuFunctionErrors")]
    rounds_vector_products: Annotated[bool, Field(alias="roundsVectorProducts")]
    device_draws: Annotated[bool, Field(alias="deviceDraws")]
    type: Literal["reference"]


class Execute(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    mode: Mode
    precision: Precision
    file: str
    raised: dict[str, Precision]
    type: Literal["execute"]


class Audit(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    mode: Mode
    precision: Precision
    suspects: list[str]
    type: Literal["audit"]


class Diagnose(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    mode: Mode
    precision: Precision
    type: Literal["diagnose"]


class Rehearse(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    type: Literal["rehearse"]


class ExecuteOnHost(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    mode: Mode
    precision: Precision
    file: str
    type: Literal["executeOnHost"]


class Survey(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    precision: Precision
    type: Literal["survey"]


class SurveyUnported(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    kind: Literal["folder", "script", "arch", "config"]
    location: str
    key: str
    module: str | None = None
    builder: str | None = None
    library: Literal["timm", "torchvision", "diffusers"] | None = None
    base_location: Annotated[str | None, Field(alias="baseLocation")] = None
    allow_remote_code: Annotated[bool, Field(alias="allowRemoteCode")]
    allow_pickle: Annotated[bool, Field(alias="allowPickle")]
    weightless: bool | None = None
    seed: int
    batch: int | None = None
    length: int | None = None
    inputs_file: Annotated[str | None, Field(alias="inputsFile")] = None
    texts: list[list[str]] | None = None
    libraries: str | None = None
    case: Case
    precision: Precision
    type: Literal["surveyUnported"]


class TraceOnCpu(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    mode: Mode
    precision: Precision
    output: str
    type: Literal["traceOnCpu"]


class Graph(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    precision: Precision
    file: str
    type: Literal["graph"]


class Reserve(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    alone: bool
    type: Literal["reserve"]


class Time(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    mode: Mode
    precision: Precision
    change_shape: Annotated[bool, Field(alias="changeShape")]
    profile_file: Annotated[str | None, Field(alias="profileFile")] = None
    type: Literal["time"]


class TimeOnCpu(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    type: Literal["timeOnCpu"]


class TapModules(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    mode: Mode
    precision: Precision
    rule: Rule
    output: str
    rounds_vector_products: Annotated[bool, Field(alias="roundsVectorProducts")]
    type: Literal["tapModules"]


class ExecuteTapped(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    mode: Mode
    precision: Precision
    file: str
    type: Literal["executeTapped"]


class Trace(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    mode: Mode
    precision: Precision
    trail_file: Annotated[str, Field(alias="trailFile")]
    type: Literal["trace"]


class Spread(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    ranks: int
    parallel: Literal["ddp", "fsdp", "tp", "custom"]


class Reproduce(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    mode: Mode
    precision: Precision
    rule: Rule
    folder: str
    module: str
    sources: list[str]
    lower: bool
    spread: Spread | None = None
    type: Literal["reproduce"]


class RunReproducer(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    folder: str
    libraries: str | None = None
    type: Literal["runReproducer"]


class ListModules(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: Case
    type: Literal["listModules"]


class ListSamples(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: OperatorCase
    type: Literal["listSamples"]


class CheckSample(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    case: OperatorCase
    sample: int
    mode: Mode
    precision: Precision
    rule: Rule
    function_errors: Annotated[dict[str, float], Field(alias="functionErrors")]
    rounds_vector_products: Annotated[bool, Field(alias="roundsVectorProducts")]
    folder: str | None = None
    type: Literal["checkSample"]


class Canary(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    type: Literal["canary"]


class Probe(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    name: str
    type: Literal["probe"]


Command = TypeAliasType("Command", Fork | Kill | KillRewriter)


Request = TypeAliasType(
    "Request",
    Load
    | PlanSlice
    | Dependencies
    | Prepare
    | RecordDraws
    | Reference
    | Execute
    | Audit
    | Diagnose
    | Rehearse
    | ExecuteOnHost
    | Survey
    | SurveyUnported
    | TraceOnCpu
    | Graph
    | Reserve
    | Time
    | TimeOnCpu
    | TapModules
    | ExecuteTapped
    | Trace
    | Reproduce
    | RunReproducer
    | ListModules
    | ListSamples
    | CheckSample
    | Canary
    | Probe,
)


class Envelope(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
    )
    version: Version
    request: Request
