import { hostname } from "node:os";
import type { Checker, JobContext } from "../protocol/checker.js";
import { unjudgedResult } from "../protocol/checks.js";
import { messageOf } from "../protocol/errors.js";
import type { Job } from "../protocol/job.js";
import type { Attempt, Result } from "../protocol/results.js";

/** Tries that end in a fault of the environment, after which that fault is the result. */
export const MAX_TRIES = 3;

/** Deliveries that may take their worker down before the model is given up. */
export const MAX_LOST = 3;

export const GIVEN_UP = `Given up after ${MAX_LOST} workers were lost while running this model.`;

export function defaultWorkerName(): string {
  return `${hostname()}-${process.pid}`;
}

/** An attempt counts as lost until its worker lives to say otherwise. */
export function startAttempt(worker: string): Attempt {
  return { worker, startedAt: new Date().toISOString(), outcome: "lost" };
}

/** If another model takes the worker down, one that only waits for its timings is not to blame. */
export function whileWaiting(attempt: Attempt): Attempt {
  return { ...attempt, outcome: "handed-back" };
}

export function hasCostTooManyWorkers(attempts: readonly Attempt[]): boolean {
  return attempts.filter(({ outcome }) => outcome === "lost").length >= MAX_LOST;
}

export function backoffMs(firstMs: number, tries: number): number {
  return firstMs * 2 ** (tries - 1);
}

/** Why another try could go better, if it could. One that would replace a failure is never made. */
export function environmentFault(result: Result): string | undefined {
  if (result.status === "fail") return undefined;
  const faults: unknown[] = ["environment", "download"];
  const verdict = [...result.cells, result].find(({ reason }) => faults.includes(reason));
  return verdict && (verdict.message ?? verdict.reason);
}

export function environmentError(job: Job, message: string): Result {
  return unjudgedResult(job, { status: "error", reason: "environment" }, "queue", message);
}

/** Rejects only when aborted or when an artifact cannot be kept: a bug costs one model. */
export async function runJob(checker: Checker, job: Job, context: JobContext): Promise<Result> {
  let saveFailure: unknown;
  const saveArtifact: JobContext["saveArtifact"] = (path) =>
    context.saveArtifact(path).catch((error: unknown) => {
      saveFailure = error;
      throw error;
    });
  const result = await checker
    .run(job, { ...context, saveArtifact })
    .catch((error: unknown) => environmentError(job, `The job broke off: ${messageOf(error)}`));
  context.signal.throwIfAborted();
  if (saveFailure) throw saveFailure;
  return result;
}
