import { availableParallelism } from "node:os";
import { resolve } from "node:path";
import { Downloads } from "../sources/hub/downloads.js";
import type { Checker } from "../protocol/checker.js";
import type { Backend } from "../protocol/vocabulary.js";
import { machineMemoryBytes } from "../machine/environment.js";
import { ensureToolchain } from "../toolchain/toolchain.js";
import { ContentCache } from "../machine/content-cache.js";
import { handleJob } from "./model/model-check.js";
import type { Machine } from "../machine/machine.js";
import { MemoryBudget } from "../machine/memory-budget.js";
import { runProbes } from "./probe/probe-check.js";
import { Launcher } from "../machine/launcher.js";

/** XLA and PyTorch each spread one job over several cores. */
const CORES_PER_JOB = 4;
/** A worker may never close, and a sweep's references would fill its disk. */
const JOBS_BETWEEN_TRIMS = 25;
const USABLE_MEMORY_SHARE = 0.8;

export interface CheckerOptions {
  backend: Backend | "auto";
  dataDir: string;
  python?: string;
  with?: string[];
  concurrency?: number;
  /** Take the canary and the probes from an earlier run, until there is something to execute. */
  reuse?: boolean;
  log(line: string): void;
}

/** Does any missing set-up, and proves the backend. Throws UsageError or EnvironmentError. */
export async function openMachine(options: CheckerOptions): Promise<Machine> {
  const toolchain = await ensureToolchain(options);
  const cache = new ContentCache(resolve(options.dataDir, "cache"));
  const runtime = new Launcher(toolchain, cache, options.backend);
  const proof = await runtime.describe(options.reuse ?? false);
  const memory = new MemoryBudget(machineMemoryBytes() * USABLE_MEMORY_SHARE);
  return { ...proof, toolchain, cache, runtime, memory, downloads: new Downloads() };
}

export async function openChecker(options: CheckerOptions): Promise<Checker> {
  const machine = await openMachine(options);
  const { conditions, chips, runtime, cache, downloads } = machine;
  const cores = availableParallelism();
  // Tracing and imports use one core, so even a small machine gains from a second job.
  const byCores = Math.max(Math.min(2, cores), Math.floor(cores / CORES_PER_JOB));
  let jobs = 0;
  return {
    conditions,
    concurrency: options.concurrency ?? (conditions.backend === "tpu" ? chips : byCores),
    handle: async (job, context) => {
      if (++jobs % JOBS_BETWEEN_TRIMS === 0) await cache.trim();
      return handleJob(machine, job, context);
    },
    expect: (job) => downloads.startEarly(job),
    runProbes: (signal) => runProbes(machine, options.reuse ?? false, signal),
    close: async () => {
      await Promise.all([runtime.close(), downloads.close()]);
      if (runtime.used) await cache.trim();
    },
  };
}
