import { expect, test } from "vitest";
import { attribute } from "../../../src/verdict/attribute.js";

const SITE = { file: "m.py", line: 7, code: "y = f(x)" };
const exception = (text, rest = {}) => ({ chain: [text].flat(), site: SITE, ...rest });
const raised = (text, rest) => ({ incident: { kind: "raised", exception: exception(text, rest) } });
const died = (signal, outOfMemory = false) => ({
  incident: { kind: "died", code: signal ? null : 1, signal, outOfMemory },
});
const overdue = (waitingFor) => ({ incident: { kind: "overdue", seconds: 9, waitingFor } });
const diagnosis = (rest) => ({
  diagnosis: { missingOperators: [], eager: exception("RuntimeError: no"), ...rest },
});
const MISSING = "RuntimeError: operator 'aten::mish.out' is not implemented for TPU.";
const BROKE = raised("RuntimeError: no");
const NOT_COMPILED = raised(["BackendCompilerFailed: it raised", "RuntimeError: no"]);
const UNFIT = raised("expected parameter 5 of size 0 but got buffer with incompatible size 64");
const LU = "no FFI handler registered for LuDecomposition";

function verdict(facts) {
  const { status, reason } = attribute(facts);
  return [status, reason].join(" ").trim();
}

test.each([
  ["TorchTPU raises", BROKE, "fail runtime-error"],
  ["it lacks an operator", raised(["Wrapped: by Dynamo", MISSING]), "fail unsupported-op"],
  ["it cannot compile", NOT_COMPILED, "fail compile-error"],
  ["it raises while exporting", { ...BROKE, stage: "export" }, "fail compile-error"],
  ["it gives a program an argument of another size", UNFIT, "fail runtime-error"],
  ["it crashes", died("SIGSEGV"), "fail crash"],
  ["it exits", died(null), "fail crash"],
  ["it hangs", overdue("itself"), "fail timeout"],
  ["a chip is full", { ...raised("RESOURCE_EXHAUSTED"), backend: "tpu" }, "fail out-of-memory"],
  [
    "it emits an invalid program",
    { ...BROKE, bridge: { invalidProgram: "x" } },
    "fail compile-error",
  ],
  [
    "nobody notices that program",
    { incident: { kind: "unnoticed" }, bridge: { invalidProgram: "x" } },
    "fail compile-error",
  ],

  [
    "the model names CUDA",
    { ...raised("Found no NVIDIA driver"), step: "host" },
    "error needs-porting",
  ],
  [
    "it does so as it loads",
    { ...raised(["m.py", "not compiled with CUDA"], { declined: "load" }), stage: "load" },
    "error needs-porting",
  ],
  [
    "it asserts CUDA",
    raised("AssertionError: ", { site: { ...SITE, code: "assert x.is_cuda" } }),
    "error needs-porting",
  ],
  [
    "it gives NumPy a device tensor",
    raised("can't convert tpu:0 device type tensor to numpy"),
    "error needs-porting",
  ],
  [
    "it mixes devices",
    { ...BROKE, ...diagnosis({ refused: { op: "aten::add", why: "mixed" } }) },
    "error needs-porting",
  ],
  [
    "its own operator is for the CPU",
    { ...raised(MISSING), ...diagnosis({ refused: { op: "my::f", why: "cpu-only" } }) },
    "error needs-porting",
  ],
  [
    "meta finds mixed devices there",
    { ...BROKE, ...diagnosis({ onMeta: exception("not on the expected device") }) },
    "error needs-porting",
  ],
  [
    "meta fails there alike",
    {
      ...BROKE,
      ...diagnosis({ eager: exception("KeyError: 'tpu'"), onMeta: exception("KeyError: 'meta'") }),
    },
    "error needs-porting",
  ],
  [
    "meta fails there otherwise",
    { ...BROKE, ...diagnosis({ onMeta: exception("no data") }) },
    "fail runtime-error",
  ],
  [
    "meta fails elsewhere",
    {
      ...BROKE,
      ...diagnosis({ onMeta: exception("RuntimeError: no", { site: { ...SITE, line: 8 } }) }),
    },
    "fail runtime-error",
  ],
  [
    "a missing operator comes before the mixing",
    {
      ...raised(MISSING),
      ...diagnosis({
        missingOperators: ["aten::mish.out"],
        refused: { op: "aten::add", why: "mixed" },
      }),
    },
    "fail unsupported-op",
  ],
  ["a loader declines", raised("no", { declined: "not-applicable" }), "skip not-applicable"],
  ["the model crashes as it loads", { ...died("SIGSEGV"), stage: "load" }, "error load"],
  ["or as it is fed", { ...overdue("itself"), stage: "inputs" }, "error inputs"],
  [
    "or on PyTorch's CPU",
    { ...died("SIGABRT"), step: "host", stage: "reference" },
    "error invalid-reference",
  ],
  ["PyTorch cannot export it", raised("no", { untraceable: "export" }), "skip not-exportable"],
  ["PyTorch cannot compile it", raised("no", { untraceable: "compile" }), "skip not-compiled"],

  [
    "the plugin lacks a listed feature",
    { ...BROKE, bridge: { pluginRefused: LU } },
    "skip backend-limit",
  ],
  [
    "that blocks the eager run of a model that does not compile",
    { ...NOT_COMPILED, eagerRefusal: LU },
    "skip backend-limit",
  ],
  [
    "it blocks that of one which lacks an operator",
    { ...raised(MISSING), eagerRefusal: LU },
    "fail unsupported-op",
  ],
  [
    "the plugin refuses for another cause",
    { ...NOT_COMPILED, bridge: { pluginRefused: "odd" } },
    "error inconclusive",
  ],
  ["it crashes", { ...died("SIGSEGV"), bridge: { pluginCrashed: true } }, "error inconclusive"],
  [
    "a kernel has an operation that we cannot translate",
    { ...NOT_COMPILED, bridge: { untranslatable: "tpu.prng_seed" } },
    "skip backend-limit",
  ],
  [
    "Pallas refuses the model's kernel",
    raised("ValueError: no", { kernelLibrary: "Pallas" }),
    "error needs-porting",
  ],
  [
    "Helion cannot be exported",
    { ...raised("TypeError: no", { kernelLibrary: "Helion" }), stage: "export" },
    "skip not-exportable",
  ],
  [
    "it cannot answer another question",
    raised("Foo is not supported by the PJRT C API."),
    "error inconclusive",
  ],
  [
    "it cannot pass on a bounded value",
    { ...UNFIT, bridge: { bounded: true } },
    "error inconclusive",
  ],
  ["it is slow", overdue("plugin"), "error inconclusive"],
  [
    "the TPU compiler rejects the same program",
    { ...overdue("plugin"), tpuRefusal: "no" },
    "fail compile-error",
  ],
  ["a model only prints the plugin's words", raised(LU), "fail runtime-error"],

  ["the rewriter breaks", { ...NOT_COMPILED, bridge: { rewriterBroke: "x" } }, "error environment"],
  [
    "a crash follows that",
    { ...died("SIGABRT"), bridge: { rewriterBroke: "x" } },
    "error environment",
  ],
  ["the rewriter is stuck", overdue("rewriter"), "error environment"],
  ["the audit breaks", { ...BROKE, step: "audit" }, "error environment"],
  ["the fork server dies", { incident: { kind: "harness", message: "x" } }, "error environment"],
  ["someone kills the runner", died("SIGKILL"), "error environment"],
  ["or the host runner", { ...died("SIGTERM"), step: "host" }, "error environment"],
  [
    "or sends it a crash's signal",
    { ...died("SIGSEGV"), bridge: { signalled: true } },
    "error environment",
  ],
  ["or suspends it", overdue("resumption"), "error environment"],
  ["the runner outgrows the host", died("SIGKILL", true), "error environment"],
  [
    "an allocation fails",
    raised(["cannot load", "MemoryError:"], { declined: "load" }),
    "error environment",
  ],
  ["the cpu device's does", raised("RESOURCE_EXHAUSTED"), "error environment"],
  [
    "another program has the chip",
    {
      ...raised("TPU initialization failed: open(/dev/vfio/1): Device or resource busy"),
      backend: "tpu",
    },
    "error environment",
  ],
  ["the disk is full", raised("OSError: No space left on device"), "error environment"],
])("a breakdown in which %s", (_, facts, expected) => {
  const usual = { kind: "breakdown", step: "device", backend: "cpu", stage: "execute", bridge: {} };
  expect(verdict({ ...usual, ...facts })).toBe(expected);
});

const mismatch = (measure = "rms") => ({
  judgement: { status: "fail", reason: "mismatch", decidedBy: { output: "y", measure } },
});
const withKernel = (precision, error, limit = 1e-6) => ({
  precision: "highest",
  kernels: [{ name: "k", precision }],
  judgement: { ...mismatch().judgement, error, decidedBy: { limit } },
});
const NO_GRAPH = { proof: { executions: 5, graphs: 0 } };

test.each([
  ["is right", {}, "pass"],
  ["is wrong", mismatch(), "fail mismatch"],
  ["is blind", { judgement: { status: "error", reason: "inconclusive" } }, "error inconclusive"],
  ["is right, and was not compiled", NO_GRAPH, "skip not-compiled"],
  ["is wrong, and was not compiled", { ...mismatch(), ...NO_GRAPH }, "fail mismatch"],
  [
    "compiles again for another size",
    { proof: { executions: 5, recompilations: 1 } },
    "skip not-compiled",
  ],
  ["has a kernel that rounds at medium", withKernel("medium", 3e-3), "error needs-porting"],
  ["has one that is further off than that", withKernel("medium", 0.3), "fail mismatch"],
  ["has one that gives NaN", withKernel("medium", 3e-3, 0), "fail mismatch"],
  ["has an exact kernel, and is off as much", withKernel("highest", 3e-3), "fail mismatch"],
  ["never used the device", { proof: { executions: 0 } }, "fail cpu-fallback"],
  ["allowed the fallback", { fallbackEnabled: true }, "fail cpu-fallback"],
  ["used the host", { hostOps: ["aten::tanh"] }, "fail cpu-fallback"],
  [
    "has products that we cannot see",
    { ...mismatch(), unseenProducts: ["my::f"] },
    "error inconclusive",
  ],
  [
    "PyTorch's export changes",
    { ...mismatch(), mode: "export", tracingChangesIt: true },
    "skip not-exportable",
  ],
  [
    "its compiler changes",
    { ...mismatch(), mode: "compile", tracingChangesIt: true },
    "skip not-compiled",
  ],
  ["is wrong on shared draws", { ...mismatch(), draws: "device" }, "fail mismatch"],
  [
    "is wrong on draws that were not shared",
    { ...mismatch(), draws: "own" },
    "error unstable-reference",
  ],
  [
    "may draw otherwise when compiled",
    { ...mismatch(), mode: "compile", draws: "device" },
    "error unstable-reference",
  ],
  [
    "is wrong when compiled, and on the draws that were shared too",
    { ...mismatch(), mode: "compile", draws: "device", mismatchesEagerly: true },
    "fail mismatch",
  ],
  ["misses by what luck can give", { ...mismatch(), withinLuck: true }, "error inconclusive"],
  [
    "does so when compiled, which other draws could not",
    { ...mismatch(), mode: "compile", draws: "device", withinLuck: true },
    "error inconclusive",
  ],
  ["gives NaN, whatever it drew", { ...mismatch("non-finite"), draws: "own" }, "fail mismatch"],
])("a finished cell that %s", (_, facts, expected) => {
  const usual = {
    kind: "completion",
    mode: "strict",
    precision: "medium",
    judgement: { status: "pass" },
    proof: { executions: 5 },
    fallbackEnabled: false,
  };
  expect(verdict({ ...usual, ...facts })).toBe(expected);
});

test.each([
  ["Ran out of memory in memory space vmem", "overflow the chip's fast memory"],
  ["Mosaic failed to compile: the slice must be aligned to its tiling", "is misaligned"],
])("the TPU compiler's %j is put in plain words", (message, words) => {
  expect(attribute({ kind: "compiler", incident: { kind: "refused", message } })).toMatchObject({
    reason: "compile-error",
    message: expect.stringContaining(words),
  });
});

test.each([
  [{ kind: "refused", message: "Unsupported op" }, "fail compile-error"],
  [{ kind: "refused", message: "CompileTimeHbmOom" }, "fail too-large"],
  [{ kind: "refused", message: "Failed to deserialize StableHLO" }, "error environment"],
  [{ kind: "died", signal: "SIGABRT", started: true }, "fail crash"],
  [{ kind: "died", signal: "SIGABRT", started: false }, "error environment"],
  [{ kind: "died", signal: "SIGKILL", started: true }, "error environment"],
  [{ kind: "overdue" }, "error timeout"],
  [{ kind: "harness" }, "error environment"],
])("the TPU compiler ends with %j", (incident, expected) => {
  expect(verdict({ kind: "compiler", incident: { message: "", ...incident } })).toBe(expected);
});
