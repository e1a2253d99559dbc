import { z } from "zod";
import { CellKey, Sha256, TpuTarget, Workload } from "./vocabulary.js";

/** Timings of one cell that passed. */
export const CellTiming = CellKey.extend({
  /** Of its own workload. Where absent, only the first workload's shape was kept. */
  shape: z.string().optional(),
  /** From an empty compilation cache. */
  first: z.object({
    totalMs: z.number(),
    traceMs: z.number(),
    compileMs: z.number(),
    runMs: z.number(),
    compilations: z.int(),
  }),
  steady: z.object({
    samplesMs: z.array(z.number()),
    medianMs: z.number(),
    /** Interquartile range. */
    spreadMs: z.number(),
    itemsPerSecond: z.number(),
    warmupSteps: z.int(),
    /** Above zero, the samples include compile time and must be flagged. */
    recompilations: z.int(),
  }),
  shapeChange: z
    .object({ shape: z.string(), totalMs: z.number(), compilations: z.int() })
    .optional(),
  peakMemoryBytes: z.number().optional(),
  /** Of one steady step, with the bytes that rank 0 puts in. Only the `cpu` backend sees them. */
  collectives: z
    .array(z.object({ kind: z.string(), count: z.int(), bytes: z.number() }))
    .optional(),
  /** Model FLOPs utilisation, on a TPU only. */
  mfu: z.number().optional(),
  profile: Sha256.optional(),
});
export type CellTiming = z.infer<typeof CellTiming>;

export const ModelPerformance = z.object({
  /** These three are of the first workload that was timed. */
  shape: z.string(),
  dtype: z.string(),
  /** A step on PyTorch's own CPU backend, in float32. */
  cpuBaselineMs: z.number().optional(),
  cells: z.array(CellTiming),
  /** Passing cells whose timing broke off, and why. */
  untimed: z.array(CellKey.extend({ message: z.string() })).optional(),
});
export type ModelPerformance = z.infer<typeof ModelPerformance>;

/** The TPU compiler's own estimates; nothing here was run. */
export const CompilerEstimates = z.object({
  compileMs: z.number(),
  argumentBytes: z.number(),
  temporaryBytes: z.number(),
  flops: z.number(),
  bytesAccessed: z.number(),
  paddingBytes: z.number(),
  smallSerialOps: z.int(),
  costliestFusions: z.array(z.object({ name: z.string(), source: z.string(), cycles: z.number() })),
  roofline: z.object({
    boundMs: z.number(),
    limitedBy: z.enum(["compute", "memory"]),
    peakFlopsPerSecond: z.number(),
    peakBytesPerSecond: z.number(),
  }),
});
export type CompilerEstimates = z.infer<typeof CompilerEstimates>;

export const TpuCompile = z.object({
  target: TpuTarget,
  status: z.enum(["pass", "fail", "error", "skip"]),
  /** For example `too-large`, `compile-error` or `not-exportable`. */
  reason: z.string().optional(),
  message: z.string().optional(),
  /** Set where this is one of the model's own kernels, compiled by itself. */
  kernel: z.string().optional(),
  workload: Workload,
  shape: z.string(),
  dtype: z.string(),
  hbmBytes: z.number().optional(),
  hbmCapacityBytes: z.number(),
  estimates: CompilerEstimates.optional(),
});
export type TpuCompile = z.infer<typeof TpuCompile>;
