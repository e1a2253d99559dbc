import { resolve } from "node:path";
import { hashFile } from "../lib/hash.js";
import { withoutCredentials } from "../lib/text.js";
import { UsageError } from "../protocol/errors.js";
import { DEFAULT_SETTINGS, type InputSettings } from "../protocol/job.js";
import { PARALLELISMS } from "../protocol/parallel.js";
import { MODES, PRECISIONS, TPU_TARGETS } from "../protocol/vocabulary.js";
import { DTYPES, WORKLOADS } from "../protocol/workloads.js";
import { readInputs } from "../sources/inputs/read-inputs.js";
import { selectModels } from "../sources/select/select.js";
import type { RunPlan } from "./coordinator.js";
import { bytesOf, DEFAULT_DATA, type RunOptions } from "./options.js";

/** Without repeats and in a fixed order, so that equal requests give equal plans. */
function ordered<T>(all: readonly T[], chosen: readonly T[]): T[] {
  return all.filter((item) => chosen.includes(item));
}

async function inputFile(path: string): Promise<InputSettings["file"]> {
  await readInputs(path);
  return { path: resolve(path), sha256: await hashFile(path) };
}

export async function settingsOf(options: RunOptions): Promise<RunPlan["settings"]> {
  const defaults = DEFAULT_SETTINGS;
  const performance = options.performance ?? defaults.performance;
  if (options.profile && !performance) {
    throw new UsageError("--profile records the timed steps, so it needs --performance.");
  }
  const ranks = options.ranks === 1 ? undefined : options.ranks;
  if (options.parallel && !ranks) throw new UsageError("--parallel needs --ranks of 2 or more.");
  return {
    modes: ordered(MODES, options.modes ?? defaults.modes),
    precisions: ordered(PRECISIONS, options.precisions ?? defaults.precisions),
    workloads: ordered(WORKLOADS, options.workloads ?? defaults.workloads),
    dtypes: options.dtypes && ordered(DTYPES, options.dtypes),
    steps: options.steps,
    ranks,
    parallel: options.parallel && ordered(PARALLELISMS, options.parallel),
    attention: options.attention ?? defaults.attention,
    inputs: {
      seed: options.seed ?? defaults.inputs.seed,
      batch: options.batch,
      length: options.length,
      file: options.inputs === undefined ? undefined : await inputFile(options.inputs),
    },
    timeoutSeconds: options.timeout ?? defaults.timeoutSeconds,
    performance,
    profile: options.profile ?? defaults.profile,
    tpuTargets: ordered(TPU_TARGETS, options.tpuTargets ?? defaults.tpuTargets),
    fresh: options.fresh ?? defaults.fresh,
    reuseResults: !options.rerun && !options.fresh,
    errorBudget: options.errorBudget ?? defaults.errorBudget,
    allowRemoteCode: options.allowRemoteCode ?? defaults.allowRemoteCode,
    allowPickle: options.allowPickle ?? defaults.allowPickle,
    syntheticFallback: options.syntheticFallback ?? defaults.syntheticFallback,
    slice: options.slice || undefined,
    maxModelBytes: options.maxModelSize ? bytesOf(options.maxModelSize) : undefined,
    hubCacheBytes: options.hubCacheSize ? bytesOf(options.hubCacheSize) : undefined,
  };
}

function invocationOf({ python, with: specs, knownFailures }: RunOptions): RunPlan["invocation"] {
  return { python, with: specs?.map(withoutCredentials), knownFailures };
}

/** Settles everything about a run that needs no checker. Throws UsageError on a bad request. */
export async function planRun(
  options: RunOptions,
  log: (line: string) => void,
  dryRun = false,
): Promise<RunPlan> {
  const settings = await settingsOf(options);
  const { models = [], suite, list, top, task, library, shard } = options;
  const dataDir = resolve(options.data ?? DEFAULT_DATA);
  const anyArchitecture = options.python !== undefined || options.with !== undefined;
  const selection = await selectModels(
    { models, suite, list, top, task, library, shard, dataDir, dryRun, anyArchitecture },
    log,
  );
  return {
    models: selection.models,
    selection: selection.description,
    shard,
    settings,
    probesPlanned: options.probes ?? true,
    invocation: invocationOf(options),
  };
}
