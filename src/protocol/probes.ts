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
  "checkpoint-random": "Activation checkpointing computes dropout again with the same mask",
  autocast: "Autocast computes in bfloat16",
  profiler: "torch.profiler records device ops",
  attention: "Attention is right with causal and additive masks, grouped heads and odd lengths",
  "attention-key-padding": "Attention reads a [B, 1, 1, S] key-padding mask",
  "attention-masked-row": "Attention averages over a row whose mask is all finfo.min",
  "attention-shared-keys": "Attention takes keys and values that the whole batch shares",
  "compile-cache": "torch.compile's on-disk cache respects the precision",
};

/** These are in device/rank_probes.py, each with the ranks that it needs. */
const OF_RANKS: Record<string, [title: string, ranks: number]> = {
  "all-reduce": ["all_reduce gives every rank the sum, the mean and the extremes", 2],
  "all-gather": ["all_gather keeps the ranks in order", 2],
  "reduce-scatter": ["reduce_scatter gives each rank its part of the sum", 2],
  "all-to-all": ["all_to_all gives each rank its part from every rank", 2],
  broadcast: ["broadcast gives every rank the source's values", 2],
  permute: ["permute_tensor passes each rank's values to the next", 2],
  "send-recv": ["send and recv pass a tensor, and then another", 2],
  "batch-send-recv": ["batch_isend_irecv swaps two ranks' tensors", 2],
  subgroups: ["Collectives keep to their dimension of a 2 by 2 mesh", 4],
  "new-group": ["new_group makes a group of two ranks out of four", 4],
  "spmd-safe": ["all_reduce is right when spmd_safe fuses it with its neighbours", 2],
  "spmd-safe-broadcast": ["broadcast is right inside spmd_safe", 2],
  "compile-handshake": ["Ranks that compile different graphs still meet at their collective", 2],
  "compile-collectives": ["torch.compile keeps the values of two collectives apart", 2],
};

function probe(id: string, title: string, ranks?: number): ProbeSpec {
  return { id, key: `probe:${id}`, title, source: { kind: "probe", ...(ranks && { ranks }) } };
}

export const PROBES: readonly ProbeSpec[] = [
  ...Object.entries(TITLES).map(([id, title]) => probe(id, title)),
  ...Object.entries(OF_RANKS).map(([id, [title, ranks]]) => probe(id, title, ranks)),
];

/** The probes' results as `Run.probes` gives them to programs. */
export function probesView(results: Iterable<Result>): Run["probes"] {
  return Array.from(results, ({ id, title = id, status, message = "" }) => ({
    name: id,
    title,
    status,
    message,
  }));
}
