import { z } from "zod";
import { UsageError } from "../protocol/errors.js";
import {
  Attention,
  BACKENDS,
  Dtype,
  Mode,
  Parallelism,
  Precision,
  Ranks,
  TpuTarget,
  Workload,
} from "../protocol/vocabulary.js";
import { MOST_STEPS } from "../protocol/workloads.js";

export const DEFAULT_DATA = ".tpucheck";
export const DEFAULT_OUT = "tpucheck-report";
export const DEFAULT_WAIT_SECONDS = 120;

/** Longer delays overflow Node's timers, which then fire at once. */
const MAX_SECONDS = 1_000_000;

const SIZE = /^(\d+(?:\.\d+)?) ?(?:([KMGT])(i?))?B$/i;

/** Bytes in a size such as `4GB` or `512MiB`. */
export function bytesOf(size: string): number {
  const [, amount, prefix, binary] = SIZE.exec(size) ?? [];
  const power = prefix ? "KMGT".indexOf(prefix.toUpperCase()) + 1 : 0;
  return Math.round(Number(amount) * (binary ? 1024 : 1000) ** power);
}

const Size = z.string().refine((size) => Number.isSafeInteger(bytesOf(size)) && bytesOf(size) > 0, {
  error: "expected a size such as 4GB or 512MiB",
});
const Text = z.string().min(1);
const Count = z.int().positive();
export const Seconds = z.number().positive().max(MAX_SECONDS);

/** What to run and how to judge it: all that may be asked for over the network. */
export const RunRequest = z
  .strictObject({
    models: z.array(Text),
    suite: Text,
    top: Count,
    task: Text,
    library: Text,
    shard: Text,
    backend: z.enum(["auto", ...BACKENDS]),
    modes: z.array(Mode).min(1),
    precisions: z.array(Precision).min(1),
    workloads: z.array(Workload).min(1),
    dtypes: z.array(Dtype).min(1),
    steps: Count.max(MOST_STEPS),
    ranks: Ranks,
    parallel: z.array(Parallelism).min(1),
    attention: Attention,
    batch: Count,
    length: Count,
    seed: z.int().nonnegative(),
    timeout: Seconds,
    performance: z.boolean(),
    profile: z.boolean(),
    probes: z.boolean(),
    tpuTargets: z.array(TpuTarget),
    fresh: z.boolean(),
    rerun: z.boolean(),
    errorBudget: z.number().positive(),
    allowRemoteCode: z.boolean(),
    allowPickle: z.boolean(),
    syntheticFallback: z.boolean(),
    slice: z.boolean(),
    maxModelSize: Size,
    hubCacheSize: Size,
  })
  .partial();
export type RunRequest = z.infer<typeof RunRequest>;

/** The flags of `run` and `check`, by their camel-case names. */
export const RunOptions = z
  .strictObject({
    ...RunRequest.shape,
    list: Text,
    inputs: Text,
    knownFailures: Text,
    data: Text,
    out: Text,
    python: Text,
    with: z.array(Text),
    jobs: Count.max(1024),
    redis: Text,
    wait: Seconds,
  })
  .partial();
export type RunOptions = z.infer<typeof RunOptions>;

export const CheckOptions = RunOptions.extend({
  baseline: Text.optional(),
  gatePerformance: z.boolean().optional(),
  gateCompile: z.boolean().optional(),
  gateProbes: z.boolean().optional(),
});
export type CheckOptions = z.infer<typeof CheckOptions>;

/** Throws one line that names the source, the key and the rule that was broken. */
export function parseOptions<T>(schema: z.ZodType<T>, value: unknown, source: string): T {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const [issue] = parsed.error.issues;
  const where = [source, z.core.toDotPath(issue?.path ?? [])].filter(Boolean).join(": ");
  throw new UsageError(`${where}: ${issue?.message}`);
}
