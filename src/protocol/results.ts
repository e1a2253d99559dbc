import { z } from "zod";
import { Conditions } from "./conditions.js";
import { JobSettings } from "./job.js";
import { ModelPerformance, TpuCompile } from "./performance.js";
import { Porting } from "./porting.js";
import { OutputStatistics } from "./statistics.js";
import {
  Backend,
  CellKey,
  Mode,
  Precision,
  Reason,
  SampleKind,
  Sha256,
  Stage,
  Status,
} from "./vocabulary.js";

/** Where in a model something happened. */
export const Site = z.object({
  /** Dotted path from the model's root; empty for the root itself. */
  module: z.string(),
  op: z.string().optional(),
  pass: z.enum(["forward", "backward"]),
  shapes: z.array(z.string()).optional(),
  source: z.string().optional(),
});
export type Site = z.infer<typeof Site>;

export const Blame = Site.partial().extend({
  /** `op`: one operator is wrong. `accumulated`: none is, and the excess is slight.
   *  `vanished`: tapping the modules made the fault go away. `unknown`: the taps found nothing. */
  kind: z.enum(["op", "accumulated", "vanished", "unknown"]),
  ignoresPrecision: z.boolean().optional(),
  /** Set when other modes pass at the same precision. */
  onlyModes: z.array(Mode).optional(),
  /** The `cellId` of the cell that was investigated. */
  cell: z.string(),
  summary: z.string(),
  /** Python to paste, with which the cell passed. */
  workaround: z.string().optional(),
  /** Error against the reference after each module, in execution order. */
  layers: z
    .array(z.object({ module: z.string(), error: z.number(), limit: z.number() }))
    .optional(),
  durationMs: z.number(),
});
export type Blame = z.infer<typeof Blame>;

const Verdict = z.object({
  status: Status,
  reason: Reason.optional(),
  stage: Stage.optional(),
  message: z.string().optional(),
});

/** The samples of one kind that fail in one way. */
export const SampleFault = z.object({
  kind: SampleKind,
  reason: Reason,
  /** The missing operator, which may be another than the one that was called. */
  op: z.string().optional(),
  count: z.int(),
  /** Of the smallest of them. */
  message: z.string(),
  /** The error is that of products at medium. */
  ignoresPrecision: z.boolean().optional(),
  /** The name of the artifact that shows it. */
  script: z.string().optional(),
});
export type SampleFault = z.infer<typeof SampleFault>;

export const CellResult = CellKey.extend({
  ...Verdict.shape,
  /** Plain relative RMS and its limit, of the output with the largest error. */
  error: z.number().optional(),
  limit: z.number().optional(),
  /** The measure that came closest to its limit, or went furthest past it. */
  decidedBy: z
    .object({ output: z.string(), measure: z.string(), value: z.number(), limit: z.number() })
    .optional(),
  outputs: z.array(OutputStatistics),
  /** Proof of the path that the cell took. */
  proof: z
    .object({
      executions: z.int(),
      compilations: z.int(),
      graphs: z.int().optional(),
      graphBreaks: z.int().optional(),
      /** With a bounded dimension: the compilations that sizes after the first needed. */
      recompilations: z.int().optional(),
    })
    .optional(),
  /** `float64`, or else the best that the model allows. */
  reference: z.enum(["float64", "mixed", "float32"]).optional(),
  /** The operator that this cell's failure was traced to. */
  op: z.string().optional(),
  /** Of an operator. The cell's other figures are those of the sample that decided it. */
  samples: z.object({ counts: z.record(Status, z.int()), faults: z.array(SampleFault) }).optional(),
  porting: Porting.optional(),
  signal: z.string().optional(),
  logTail: z.string().optional(),
  durationMs: z.number().optional(),
  /** The second attempt at a failure, in a fresh process. */
  confirmation: Verdict.extend({ error: z.number().optional() }).optional(),
  /** The second attempt did not repeat the failure. The cell keeps it. */
  flaky: z.boolean().optional(),
  /** The reason given in the known-failures file. On a passing cell: an unexpected pass. */
  knownFailure: z.string().optional(),
});
export type CellResult = z.infer<typeof CellResult>;

export const Attempt = z.object({
  worker: z.string(),
  startedAt: z.iso.datetime(),
  outcome: z.enum(["finished", "lost", "retried", "handed-back"]),
  message: z.string().optional(),
});
export type Attempt = z.infer<typeof Attempt>;

export const ModelInfo = z.object({
  architecture: z.string(),
  className: z.string(),
  library: z.string(),
  modality: z.string(),
  /** Tied weights count once. */
  parameters: z.number(),
  checkpointDtype: z.string().nullish(),
  /** Absent from the checkpoint, so seeded alike on both sides. */
  missingWeights: z.array(z.string()),
  unusedWeights: z.array(z.string()),
  /** For example `input_ids` to `int64[2,32]`. */
  inputs: z.record(z.string(), z.string()),
  notes: z.array(z.string()),
});
export type ModelInfo = z.infer<typeof ModelInfo>;

export const Artifact = z.object({
  kind: z.enum(["stablehlo", "log", "reproducer", "profile"]),
  /** A relative path; the files of one reproducer share a folder. */
  name: z.string(),
  sha256: Sha256,
  bytes: z.int(),
});
export type Artifact = z.infer<typeof Artifact>;

const FirstOf = z.object({ kept: z.int(), of: z.int() });

/** The part of a model that was checked, where the whole is too large. */
export const Slice = z.object({
  layers: z.array(z.object({ stack: z.string(), kept: z.array(z.int()), of: z.int() })),
  experts: FirstOf.optional(),
  tokens: FirstOf.optional(),
});
export type Slice = z.infer<typeof Slice>;

export const OperatorSupport = z.enum(["implemented", "decomposed", "missing"]);

/** All that a run learned about one subject. Every other shape of a result is a view of this. */
export const Result = z.object({
  id: z.string(),
  key: z.string(),
  title: z.string().optional(),
  /** `unknown`: whatever the model's own code gave it. */
  weights: z.enum(["trained", "sliced", "synthetic", "unknown"]),
  slice: Slice.optional(),
  /** A Hub commit, or the content hash of a local model. */
  revision: z.string().optional(),
  downloads: z.number().optional(),
  task: z.string().optional(),
  ...Verdict.shape,
  reused: z.boolean(),
  attempts: z.array(Attempt),
  durationMs: z.number(),
  info: ModelInfo.optional(),
  graph: z
    .object({
      /** Identifies the exported ATen graph, whatever its weights. */
      sha256: Sha256,
      operators: z.record(z.string(), z.object({ count: z.int(), support: OperatorSupport })),
    })
    .optional(),
  /** Of an operator: the names under which a model's graph would hold it, its own first. */
  aten: z.array(z.string()).optional(),
  blame: Blame.optional(),
  /** Every operator that the model calls and TorchTPU lacks. */
  missingOperators: z.array(z.string()).optional(),
  porting: z.array(Porting).optional(),
  /** The cheapest precision whose centred error meets the budget; null when none does. */
  advice: z
    .object({
      budget: z.number(),
      precision: Precision.nullable(),
      levels: z.array(z.object({ precision: Precision, error: z.number(), cosine: z.number() })),
      /** What a TPU's own exp, log and tanh may add. Each level's error includes it. */
      functionError: z.number().optional(),
    })
    .optional(),
  tpuCompile: z.array(TpuCompile),
  cells: z.array(CellResult),
  performance: ModelPerformance.optional(),
  /** Its run was stopped between its verdict and its timings. */
  awaitsTimings: z.boolean().optional(),
  artifacts: z.array(Artifact),
});
export type Result = z.infer<typeof Result>;

export const Run = z.object({
  id: z.string(),
  backend: Backend,
  /** `partial`: stopped before every planned model and operator had a result, with its timings. */
  state: z.enum(["running", "complete", "partial"]),
  startedAt: z.iso.datetime(),
  finishedAt: z.iso.datetime().optional(),
  /** In words, for example `suite smoke`. */
  selection: z.string(),
  plannedModels: z.int(),
  plannedOperators: z.int().optional(),
  /** The `--shard` that narrowed the selection, for example `2/8`. */
  shard: z.string().optional(),
  probesPlanned: z.boolean().optional(),
  /** Set on the runs of `serve`: `api`, or `schedule NAME`. */
  submittedBy: z.string().optional(),
  settings: JobSettings,
  /** The flags beyond its settings that it takes to run it again. */
  invocation: z
    .object({ python: z.string(), with: z.array(z.string()), knownFailures: z.string() })
    .partial()
    .optional(),
  /** Absent until a worker has reported its own. */
  conditions: Conditions.optional(),
  /** A view of the probes' results, filled in when the run ends. */
  probes: z.array(
    z.object({ name: z.string(), title: z.string(), status: Status, message: z.string() }),
  ),
});
export type Run = z.infer<typeof Run>;

/** `interrupted`: stored as running, with no coordinator alive. */
export const RunState = z.enum([...Run.shape.state.options, "interrupted"]);
export type RunState = z.infer<typeof RunState>;
