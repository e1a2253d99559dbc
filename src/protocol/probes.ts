import type { ProbeSpec } from "./job.js";
import type { Result, Run } from "./results.js";

/** The probes themselves are in runners/tpucheck_runner/device/probes.py. */
const TITLES = {
  views: "In-place updates show through views",
  "eager-modes": "The three eager modes give the same answer",
  "precision-matmul": "Precision takes effect on matrix products",
  "precision-convolution": "Precision takes effect on convolutions",
  "precision-backward": "Precision takes effect in the backward pass",
  "cache-reuse": "A repeated shape is not compiled again",
  "seeded-random": "Seeded random numbers repeat",
  autocast: "Autocast computes in bfloat16",
  profiler: "torch.profiler records device ops",
  attention: "Attention is right with causal and additive masks, grouped heads and odd lengths",
  "attention-key-padding": "Attention reads a [B, 1, 1, S] key-padding mask",
  "attention-masked-row": "Attention averages over a row whose mask is all finfo.min",
  "attention-shared-keys": "Attention takes keys and values that the whole batch shares",
  "compile-cache": "torch.compile's on-disk cache respects the precision",
};

export const PROBES: readonly ProbeSpec[] = Object.entries(TITLES).map(([id, title]) => ({
  id,
  key: `probe:${id}`,
  title,
  source: { kind: "probe" },
}));

/** The probes' results as `Run.probes` gives them to programs. */
export function probesView(results: Iterable<Result>): Run["probes"] {
  return Array.from(results, ({ id, title = id, status, message = "" }) => ({
    name: id,
    title,
    status,
    message,
  }));
}
