import { z } from "zod";
import { type SampleKind as Kind, SAMPLE_KINDS } from "./operators.js";
import { MOST_RANKS, PARALLELISMS } from "./parallel.js";
import { DTYPES, WORKLOADS, workloadId } from "./workloads.js";

export const BACKENDS = ["cpu", "tpu"] as const;
export const MODES = ["strict", "debug", "fuse", "compile", "export"] as const;
export const PRECISIONS = ["medium", "high", "highest"] as const;
export const TPU_TARGETS = ["v5e", "v6e", "v7x"] as const;
/** TorchTPU's own choice, a Mosaic kernel wherever it can, or PyTorch's plain operators. */
export const ATTENTIONS = ["default", "math"] as const;
export const STATUSES = ["pass", "fail", "error", "skip"] as const;

/** In the order in which a model meets them. */
export const STAGES = [
  "queue",
  "triage",
  "download",
  "load",
  "inputs",
  "reference",
  "export",
  "compile",
  "execute",
  "compare",
] as const;

/** The backend is at fault. */
export const FAIL_REASONS = [
  "mismatch",
  "unsupported-op",
  "compile-error",
  "runtime-error",
  "crash",
  "timeout",
  "out-of-memory",
  "cpu-fallback",
  "rank-divergence",
  "deadlock",
] as const;

/** We could not judge. */
export const ERROR_REASONS = [
  "download",
  "load",
  "inputs",
  "invalid-reference",
  "unstable-reference",
  "inconclusive",
  "needs-porting",
  "environment",
  "lost",
] as const;

/** Not attempted, on purpose. */
export const SKIP_REASONS = [
  "gated",
  "not-found",
  "too-large",
  "remote-code",
  "pickle-only",
  "quantized",
  "unsupported-format",
  "backend-limit",
  "not-exportable",
  "not-compiled",
  "not-applicable",
] as const;

export const Backend = z.enum(BACKENDS);
export const Mode = z.enum(MODES);
export const Precision = z.enum(PRECISIONS);
export const Workload = z.enum(WORKLOADS);
export const Dtype = z.enum(DTYPES);
export const Ranks = z.int().positive().max(MOST_RANKS);
export const Parallelism = z.enum(PARALLELISMS);
export const TpuTarget = z.enum(TPU_TARGETS);
export const Attention = z.enum(ATTENTIONS);
export const Status = z.enum(STATUSES);
export const Stage = z.enum(STAGES);
export const SampleKind = z.enum(Object.keys(SAMPLE_KINDS) as Kind[]);
export const Reason = z.enum([...FAIL_REASONS, ...ERROR_REASONS, ...SKIP_REASONS]);

export type Backend = z.infer<typeof Backend>;
export type Mode = z.infer<typeof Mode>;
export type Precision = z.infer<typeof Precision>;
export type Workload = z.infer<typeof Workload>;
export type TpuTarget = z.infer<typeof TpuTarget>;
export type Attention = z.infer<typeof Attention>;
export type Status = z.infer<typeof Status>;
export type Stage = z.infer<typeof Stage>;
export type Reason = z.infer<typeof Reason>;

export type Unjudged =
  | { status: "error"; reason: (typeof ERROR_REASONS)[number] }
  | { status: "skip"; reason: (typeof SKIP_REASONS)[number] };

/** The other modes run the model's own Python, operator by operator. */
export function isTraced(mode: Mode): boolean {
  return mode === "compile" || mode === "export";
}

export function statusOf(reason: Reason): Status {
  if ((FAIL_REASONS as readonly Reason[]).includes(reason)) return "fail";
  return (ERROR_REASONS as readonly Reason[]).includes(reason) ? "error" : "skip";
}

export const CellKey = z.object({
  workload: Workload,
  variant: z.string(),
  /** Where absent, the workload's own. */
  dtype: Dtype.optional(),
  /** These two are absent on one rank. */
  ranks: Ranks.optional(),
  parallel: Parallelism.optional(),
  mode: Mode,
  precision: Precision,
});
export type CellKey = z.infer<typeof CellKey>;

export function cellId(cell: CellKey): string {
  return `${workloadId(cell)}/${cell.variant}/${cell.mode}/${cell.precision}`;
}

export const Sha256 = z.string().regex(/^[0-9a-f]{64}$/);
