// Whose fault it is. Nothing else decides that, and a `fail` needs evidence against the backend.
import {
  type Breakdown,
  type CompilerEnd,
  type Completion,
  type Control,
  describeIncident,
  type Facts,
  type RaisedException,
} from "../protocol/facts.js";
import type { CellResult } from "../protocol/results.js";
import { isTraced, type Reason, type Stage, statusOf } from "../protocol/vocabulary.js";
import { describeLimit, limitNamedBy } from "./backend-limits.js";
import { describeBridgeTrouble } from "./bridge-trouble.js";
import { drawBehind, UNREPEATED } from "./draws.js";
import { coarseKernel, inPlainWords } from "./kernels.js";
import { type PortingEvidence, portingEvidence } from "./porting.js";
import { failsWithGloo, ownDiscord } from "./ranks.js";

export type Attribution = Pick<CellResult, "status" | "reason" | "stage" | "message" | "porting">;

/** What a process does to itself. ALRM ends one that hangs while it crashes. */
const CRASH_SIGNALS = /^SIG(SEGV|BUS|ILL|FPE|ABRT|TRAP|SYS|ALRM)$/;
const HOST_EXHAUSTED =
  /MemoryError: *$|^MemoryError|bad_alloc|can't allocate memory|Cannot allocate memory|No space left on device|Disk quota exceeded|Too many open files|can't start new thread/;
/** libtpu's words when another process holds the chip, or this user may not open it. */
const CHIP_UNAVAILABLE =
  /TPU initialization failed|Couldn't open iommu group|TPU is already in use|libtpu_lockfile/;
const DEVICE_EXHAUSTED = /RESOURCE_EXHAUSTED|OutOfMemoryError|[Oo]ut of memory/;
const MISSING_OPERATOR = /not implemented for TPU|Could not run '\S+' with arguments from the/;
const NOT_COMPILED = /failed to compile|BackendCompilerFailed/;
/** XLA's words for a question that the plugin has no entry for. */
const NOT_IN_PLUGIN = /not supported by the PJRT C API/;
/** Unless its size is bounded, such an argument is as TorchTPU gave it, to a program of its own making. */
const UNFIT_ARGUMENT = /got buffer with incompatible size/;
const UNREADABLE = /Failed to parse using StableHLO|Failed to deserialize StableHLO/i;
/** Running out of VMEM is a failure to compile, which a chip with more HBM would not cure. */
const OUT_OF_HBM = /HbmOom|memory space hbm|would exceed memory.*space=hbm/is;

export function attribute(facts: Facts): Attribution {
  switch (facts.kind) {
    case "breakdown":
      return ofBreakdown(facts);
    case "completion":
      return ofCompletion(facts);
    case "compiler":
      return ofCompiler(facts);
    case "control":
      return ofControl(facts);
  }
}

function because(reason: Reason, stage: Stage, message: string): Attribution {
  return { status: statusOf(reason), reason, stage, message };
}

/** The innermost match is the plainest, under Dynamo's wrapping. */
function link(exception: RaisedException | undefined, pattern: RegExp): string | undefined {
  return exception?.chain.findLast((line) => pattern.test(line));
}

function ofBreakdown(facts: Breakdown): Attribution {
  const { step, stage, incident } = facts;
  const message = describeIncident(incident, stage);
  const ours = troubleOfOurs(facts, message);
  if (ours) return because("environment", stage, ours);
  if (step === "audit") return because("environment", stage, `Our audit broke: ${message}`);

  const exception = incident.kind === "raised" ? incident.exception : undefined;
  if (stage === "export" && exception?.kernelLibrary === "Helion" && !facts.diagnosis?.eager) {
    const lead = "Helion cannot be traced for export; wrap the kernel in torch.library.custom_op";
    return because("not-exportable", stage, `${lead}: ${message}`);
  }
  const unported = exception && ofUnportedCode(exception, facts);
  if (unported) return unported;
  if (exception?.declined) return because(exception.declined, stage, message);
  if (stage === "load" || stage === "inputs") return because(stage, stage, message);
  if (step === "host") return because("invalid-reference", stage, message);
  if (exception?.untraceable) {
    const reason = exception.untraceable === "export" ? "not-exportable" : "not-compiled";
    return because(reason, stage, `PyTorch cannot ${exception.untraceable} this model: ${message}`);
  }
  return ofBridge(facts) ?? ofTorchTpu(facts, message);
}

function troubleOfOurs(
  { incident, bridge, backend }: Breakdown,
  message: string,
): string | undefined {
  if (bridge.rewriterBroke) return describeBridgeTrouble(bridge).rewriter;
  switch (incident.kind) {
    case "harness":
      return message;
    case "died": {
      if (incident.outOfMemory) return message;
      const isOwnEnd =
        !incident.signal || (CRASH_SIGNALS.test(incident.signal) && !bridge.signalled);
      return isOwnEnd ? undefined : `The runner was killed from outside, by ${incident.signal}.`;
    }
    case "overdue":
      if (incident.waitingFor === "rewriter") return "Our rewriter gave no answer in time.";
      return incident.waitingFor === "resumption"
        ? "The runner was suspended from outside."
        : undefined;
    case "raised": {
      const unavailable = backend === "tpu" && link(incident.exception, CHIP_UNAVAILABLE);
      if (unavailable) return `The chip could not be opened: ${unavailable}`;
      // The `cpu` backend's device has no memory but the host's.
      const onDevice = backend === "cpu" ? link(incident.exception, DEVICE_EXHAUSTED) : undefined;
      const exhausted = link(incident.exception, HOST_EXHAUSTED) ?? onDevice;
      return exhausted && `This machine ran short: ${exhausted}`;
    }
    case "unnoticed":
    case "rank-divergence":
    case "deadlock":
      return undefined;
  }
}

function ofUnportedCode(exception: RaisedException, facts: Breakdown): Attribution | undefined {
  const found = portingEvidence(exception, facts.diagnosis);
  // An operator that TorchTPU lacks stays its failure, whatever the model would meet after it.
  const isMissing = link(exception, MISSING_OPERATOR) && facts.diagnosis?.missingOperators.length;
  return found && !isMissing ? needsPorting(found, facts.stage) : undefined;
}

function needsPorting({ site, kind, message }: PortingEvidence, stage: Stage): Attribution {
  const where = site ? `${site.file}:${site.line}: ` : "";
  const porting = site && { file: site.file, line: site.line, kind, message };
  return { ...because("needs-porting", stage, where + message), porting };
}

function ofBridge(facts: Breakdown): Attribution | undefined {
  const { backend, bridge, incident, stage, tpuRefusal } = facts;
  if (bridge.invalidProgram) {
    const message = `TorchTPU emitted an invalid program: ${bridge.invalidProgram}.`;
    return because("compile-error", "compile", message);
  }
  const exception =
    backend === "cpu" && incident.kind === "raised" ? incident.exception : undefined;
  const unfit = bridge.bounded ? link(exception, UNFIT_ARGUMENT) : undefined;
  const pluginRefused = bridge.pluginRefused ?? link(exception, NOT_IN_PLUGIN) ?? unfit;
  const { kernel, limit, crash, refusal } = describeBridgeTrouble({ ...bridge, pluginRefused });
  const lack = kernel || limit;
  if (lack) return because("backend-limit", "compile", lack);

  const slow =
    incident.kind === "overdue" &&
    incident.waitingFor === "plugin" &&
    `OpenXLA's CPU plugin was still at work after ${incident.seconds} s. --timeout gives it longer.`;
  const trouble = crash || slow || refusal;
  if (!trouble) return undefined;
  if (!tpuRefusal) return because("inconclusive", stage, trouble);
  return because(
    "compile-error",
    "compile",
    `The TPU compiler rejects this program: ${tpuRefusal}`,
  );
}

function ofTorchTpu({ incident, stage, eagerRefusal }: Breakdown, message: string): Attribution {
  if (incident.kind === "overdue") return because("timeout", stage, message);
  if (incident.kind === "rank-divergence" || incident.kind === "deadlock")
    return because(incident.kind, stage, message);
  if (incident.kind !== "raised") return because("crash", stage, message);
  const exhausted = link(incident.exception, DEVICE_EXHAUSTED);
  if (exhausted) return because("out-of-memory", stage, exhausted);
  const missing = link(incident.exception, MISSING_OPERATOR);
  if (missing) return because("unsupported-op", stage, missing);
  const refusal = link(incident.exception, NOT_COMPILED);
  // The eager run, which would clear the model of blame, could not be made.
  const limit = refusal && limitNamedBy(eagerRefusal ?? "");
  if (limit)
    return because(
      "backend-limit",
      "compile",
      `${describeLimit(limit)} Compiling raised: ${refusal}`,
    );
  if (stage === "export") return because("compile-error", stage, refusal ?? message);
  return refusal
    ? because("compile-error", "compile", refusal)
    : because("runtime-error", stage, message);
}

function ofCompletion(facts: Completion): Attribution {
  const { judgement, proof, hostOps = [] } = facts;
  const { status, reason, stage, message } = judgement;
  if (reason === "mismatch") return doubtAboutMismatch(facts) ?? { status, reason, stage, message };
  if (proof.graphs === 0) {
    return because("not-compiled", "compile", "Dynamo captured no graph, so nothing was compiled.");
  }
  if (status !== "pass") return { status, reason, stage, message };
  if (proof.recompilations) {
    const message = `The program was not reused: other sizes took ${proof.recompilations} more compilations.`;
    return because("not-compiled", "compile", message);
  }
  const onHost =
    (proof.executions === 0 && !facts.computesNothing && "The device executed nothing.") ||
    (facts.fallbackEnabled && "The model switches TorchTPU's CPU fallback on.") ||
    (hostOps.length > 0 && `The host computes ${hostOps.join(", ")} on the device's activations.`);
  return onHost ? because("cpu-fallback", "execute", onHost) : { status };
}

function doubtAboutMismatch(facts: Completion): Attribution | undefined {
  const { mode, judgement, draws, unseenProducts = [] } = facts;
  if (facts.tracingChangesIt) {
    const message = `torch.${mode} changes ${judgement.decidedBy?.output} on PyTorch's own CPU too.`;
    return because(mode === "export" ? "not-exportable" : "not-compiled", "compile", message);
  }
  const draw = drawBehind(judgement, facts.unrepeatedDraw);
  if (draw?.rewound === "cpu-only") {
    const message = `${draw.op} ${UNREPEATED[draw.rewound]}.`;
    return needsPorting({ kind: "cpu-only", site: draw.site, message }, "compare");
  }
  if (facts.withinLuck) {
    const lead = "In bfloat16 honest rounding misses by this much now and then; try another --seed";
    return because("inconclusive", "compare", `${lead}: ${judgement.message}`);
  }
  // Only an eager run's draws can be recorded. No draw explains a NaN, or another dtype.
  const byValues = !["non-finite", "dtype", "draws"].includes(judgement.decidedBy?.measure ?? "");
  const mayDiffer = draws === "device" && isTraced(mode) && !facts.mismatchesEagerly;
  if (byValues && (draws === "own" || mayDiffer)) {
    const message = `The reference may not have had this cell's random numbers: ${judgement.message}`;
    return because("unstable-reference", "compare", message);
  }
  const coarse = coarseKernel(facts);
  if (coarse) return because("needs-porting", "compare", coarse);
  if (unseenProducts.length === 0) return undefined;
  const cause = `The yardstick cannot see the products in ${unseenProducts.join(", ")}`;
  return because(
    "inconclusive",
    "compare",
    `${cause}, so this may be honest rounding: ${judgement.message}`,
  );
}

function ofControl(facts: Control): Attribution {
  const { failure, withGloo } = facts;
  const { status, reason, stage = "execute", message } = failure;
  const own = ownDiscord(facts);
  if (own) return { ...because("needs-porting", stage, own.message), porting: own.porting };
  if (withGloo?.reason === "environment")
    return because("environment", stage, `Our run with Gloo broke: ${withGloo.message}`);
  if (!failsWithGloo(facts)) return { status, reason, stage, message };
  const lead = "On these ranks it fails on PyTorch's own CPU too, with Gloo";
  return because("needs-porting", stage, `${lead}: ${withGloo?.message}`);
}

/** Here `too-large` is a failure, since the compiler was asked; and `timeout` is none. */
function ofCompiler({ incident }: CompilerEnd): Attribution {
  const { message } = incident;
  if (incident.kind === "overdue") return { status: "error", reason: "timeout", message };
  if (incident.kind === "refused" && UNREADABLE.test(message)) {
    return {
      status: "error",
      reason: "environment",
      message: `libtpu cannot read the program: ${message}`,
    };
  }
  if (incident.kind === "refused") {
    return {
      status: "fail",
      reason: OUT_OF_HBM.test(message) ? "too-large" : "compile-error",
      message: inPlainWords(message),
    };
  }
  const crashed =
    incident.kind === "died" && incident.started && CRASH_SIGNALS.test(incident.signal ?? "");
  return crashed
    ? { status: "fail", reason: "crash", message }
    : { status: "error", reason: "environment", message };
}
