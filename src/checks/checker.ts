import { availableParallelism } from "node:os";
import { type MachineOptions, openMachine } from "../machine/machine.js";
import type { Check, Checker } from "../protocol/checker.js";
import { type CheckName, checkOf } from "../protocol/checks.js";
import type { Result } from "../protocol/results.js";
import { modelCheck } from "./model/model-check.js";
import { operatorCheck } from "./operator/operator-check.js";
import { probeCheck } from "./probe/probe-check.js";

/** XLA and PyTorch each spread one job over several cores. */
const CORES_PER_JOB = 4;
/** A worker may never close, and a sweep's references would fill its disk. Reused jobs add none. */
const JOBS_BETWEEN_TRIMS = 25;
/** About what a small model takes alone. */
const HEAD_START_MS = 30_000;

export async function openChecker(
  options: MachineOptions & { concurrency?: number },
): Promise<Checker> {
  const machine = await openMachine(options);
  const { conditions, chips, launcher, cache } = machine;
  const checks: Record<CheckName, Check> = {
    model: modelCheck(machine),
    operator: operatorCheck(machine),
    probe: probeCheck(machine, options.reuse ?? false),
  };
  const cores = availableParallelism();
  // Tracing and imports use one core, so even a small machine gains from a second job.
  const byCores = Math.max(Math.min(2, cores), Math.floor(cores / CORES_PER_JOB));
  const isCrowded = !options.concurrency && conditions.backend === "cpu" && cores < CORES_PER_JOB;
  let jobs = 0;
  return {
    conditions,
    concurrency: options.concurrency ?? (conditions.backend === "tpu" ? chips : byCores),
    headStartMs: isCrowded ? HEAD_START_MS : undefined,
    run: async (job, context) => {
      if (jobs >= JOBS_BETWEEN_TRIMS) {
        jobs = 0;
        await cache.trim();
      }
      jobs += 1;
      let started = performance.now();
      const clocked = (result: Result): Result => ({
        ...result,
        durationMs: Math.round(performance.now() - started),
      });
      const beforeTimings = async (result: Result): Promise<void> => {
        const verdict = clocked(result);
        await context.beforeTimings?.(verdict);
        started = performance.now() - verdict.durationMs;
      };
      const result = await checks[checkOf(job.subject)].run(job, { ...context, beforeTimings });
      if (result.reused) jobs -= 1;
      return clocked(result);
    },
    expect: (job) => checks[checkOf(job.subject)].expect?.(job),
    close: async () => {
      await Promise.all([launcher.close(), ...Object.values(checks).map((each) => each.close?.())]);
      if (launcher.used) await cache.trim();
    },
  };
}
