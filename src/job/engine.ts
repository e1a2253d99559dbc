import { availableParallelism } from "node:os";
import { resolve } from "node:path";
import { Downloads } from "../hub/downloads.js";
import type { Engine } from "../protocol/engine.js";
import type { Backend } from "../protocol/vocabulary.js";
import { machineMemoryBytes } from "../runner/environment.js";
import { ensureToolchain } from "../setup/toolchain.js";
import { ContentCache } from "./content-cache.js";
import { handleJob } from "./handler.js";
import type { Machine } from "./machine.js";
import { MemoryBudget } from "./memory-budget.js";
import { runProbes } from "./probes.js";
import { Runtime } from "./runtime.js";

/** XLA and PyTorch each spread one job over several cores. */
const CORES_PER_JOB = 4;
/** A worker may never close, and a sweep's references would fill its disk. */
const JOBS_BETWEEN_TRIMS = 25;
const USABLE_MEMORY_SHARE = 0.8;

export interface EngineOptions {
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
export async function openMachine(options: EngineOptions): Promise<Machine> {
  const toolchain = await ensureToolchain(options);
  const cache = new ContentCache(resolve(options.dataDir, "cache"));
  const runtime = new Runtime(toolchain, cache, options.backend);
  const proof = await runtime.describe(options.reuse ?? false);
  const memory = new MemoryBudget(machineMemoryBytes() * USABLE_MEMORY_SHARE);
  return { ...proof, toolchain, cache, runtime, memory, downloads: new Downloads() };
}

export async function openEngine(options: EngineOptions): Promise<Engine> {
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
