import { z } from "zod";
import {
  Attention,
  Backend,
  Dtype,
  Mode,
  Parallelism,
  Precision,
  Ranks,
  TpuTarget,
  Workload,
} from "./vocabulary.js";
import { DEFAULT_WORKLOAD, MOST_STEPS } from "./workloads.js";

export const NamedLibrary = z.enum(["timm", "torchvision", "diffusers"]);

export const ModelSource = z.discriminatedUnion("kind", [
  z.object({
    kind: z.literal("hub"),
    repo: z.string(),
    revision: z.string().optional(),
    /** The name and branch that led to this commit, so that they find it again offline. */
    requested: z.object({ repo: z.string(), revision: z.string().optional() }).optional(),
  }),
  /** Paths are absolute. */
  z.object({ kind: z.literal("folder"), path: z.string() }),
  z.object({
    kind: z.literal("script"),
    /** The file or, with `module`, the folder from which that is imported. */
    path: z.string(),
    module: z.string().optional(),
    /** In place of `build`. */
    builder: z.string().optional(),
  }),
  /** transformers' own, unless `library` says otherwise. */
  z.object({ kind: z.literal("arch"), type: z.string(), library: NamedLibrary.optional() }),
]);
export type ModelSource = z.infer<typeof ModelSource>;

export const ModelSpec = z.object({
  /** A file or folder stays as the user typed it. */
  id: z.string().min(1),
  /** Canonical, so that `./m.py` and `m.py` share one history. Unique within a run. */
  key: z.string().min(1),
  source: ModelSource,
  downloads: z.number().nonnegative().optional(),
  task: z.string().optional(),
});
export type ModelSpec = z.infer<typeof ModelSpec>;

export const ProbeSpec = ModelSpec.pick({ id: true, key: true }).extend({
  title: z.string(),
  source: z.object({ kind: z.literal("probe"), ranks: Ranks.optional() }),
});
export type ProbeSpec = z.infer<typeof ProbeSpec>;

export const OperatorSpec = ModelSpec.pick({ id: true, key: true }).extend({
  /** Its `full_name` in PyTorch's OpInfo database. */
  source: z.object({ kind: z.literal("operator"), name: z.string() }),
});
export type OperatorSpec = z.infer<typeof OperatorSpec>;

/** What a user can name. */
export type Selected = ModelSpec | OperatorSpec;

/** What one job checks. */
export const Subject = z.union([ModelSpec, OperatorSpec, ProbeSpec]);
export type Subject = z.infer<typeof Subject>;

/** Runs are comparable only when these agree. */
export const InputSettings = z.object({
  seed: z.int().nonnegative(),
  batch: z.int().positive().optional(),
  length: z.int().positive().optional(),
  file: z.object({ path: z.string(), sha256: z.string() }).optional(),
});
export type InputSettings = z.infer<typeof InputSettings>;

export const JobSettings = z.object({
  backend: Backend,
  modes: z.array(Mode).min(1),
  precisions: z.array(Precision).min(1),
  workloads: z.array(Workload).min(1),
  /** These four are absent unless they were asked for. */
  dtypes: z.array(Dtype).min(1).optional(),
  steps: z.int().positive().max(MOST_STEPS).optional(),
  ranks: Ranks.optional(),
  parallel: z.array(Parallelism).min(1).optional(),
  /** Absent from runs that had no choice; their conditions say which they used. */
  attention: Attention.optional(),
  inputs: InputSettings,
  timeoutSeconds: z.number().positive(),
  performance: z.boolean(),
  profile: z.boolean(),
  tpuTargets: z.array(TpuTarget),
  fresh: z.boolean(),
  /** False executes every cell again, but keeps cached references and compiled programs. */
  reuseResults: z.boolean(),
  /** The centred relative error that the user accepts, for precision advice. */
  errorBudget: z.number().positive(),
  allowRemoteCode: z.boolean(),
  allowPickle: z.boolean(),
  /** A Hub model that is too large, or quantized, runs shrunken with seeded weights. */
  syntheticFallback: z.boolean(),
  /** A model that is too large runs on a part of its trained weights. Absent unless asked for. */
  slice: z.boolean().optional(),
  /** Largest float32 size of a model's weights. Absent: derived from the worker's memory. */
  maxModelBytes: z.number().positive().optional(),
  /** Disk budget for the downloads that tpucheck made. */
  hubCacheBytes: z.number().positive().optional(),
});
export type JobSettings = z.infer<typeof JobSettings>;

export const DEFAULT_SETTINGS: Omit<JobSettings, "backend"> = {
  modes: [...Mode.options],
  precisions: [...Precision.options],
  workloads: [DEFAULT_WORKLOAD],
  attention: "default",
  inputs: { seed: 0 },
  timeoutSeconds: 600,
  performance: true,
  profile: false,
  tpuTargets: ["v6e"],
  fresh: false,
  reuseResults: true,
  errorBudget: 1e-3,
  allowRemoteCode: false,
  allowPickle: false,
  syntheticFallback: false,
};

export const Job = z.object({
  version: z.literal(1),
  runId: z.string().min(1),
  subject: Subject,
  settings: JobSettings,
});
export type Job<Of extends Subject = Subject> = z.infer<typeof Job> & { subject: Of };
