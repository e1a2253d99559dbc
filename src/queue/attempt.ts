import { hostname } from "node:os";
import { unjudgedModel } from "../protocol/cells.js";
import type { Checker, JobContext } from "../protocol/checker.js";
import { messageOf } from "../protocol/errors.js";
import type { Job } from "../protocol/job.js";
import type { Attempt, ModelResult, ProbeResult } from "../protocol/results.js";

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

export function backoffMs(firstMs: number, tries: number): number {
  return firstMs * 2 ** (tries - 1);
}

/** Why another try could go better, if it could. One that would replace a failure is never made. */
export function environmentFault(result: ModelResult): string | undefined {
  if (result.status === "fail") return undefined;
  const cell = result.cells.find(({ reason }) => reason === "environment" || reason === "download");
  return cell && (cell.message ?? cell.reason);
}

export function environmentError(job: Job, message: string): ModelResult {
  return unjudgedModel(job, { status: "error", reason: "environment" }, "queue", message);
}

/** Rejects only when aborted or when an artifact cannot be kept: a bug costs one model. */
export async function runJob(checker: Checker, job: Job, context: JobContext): Promise<ModelResult> {
  let saveFailure: unknown;
  const saveArtifact: JobContext["saveArtifact"] = (path) =>
    context.saveArtifact(path).catch((error: unknown) => {
      saveFailure = error;
      throw error;
    });
  const result = await checker
    .handle(job, { ...context, saveArtifact })
    .catch((error: unknown) => environmentError(job, `The job broke off: ${messageOf(error)}`));
  context.signal.throwIfAborted();
  if (saveFailure) throw saveFailure;
  return result;
}

export function brokenProbes(message: string): ProbeResult[] {
  return [{ name: "probes", title: "Runtime probes", status: "error", message }];
}

export async function runProbes(checker: Checker, signal: AbortSignal): Promise<ProbeResult[]> {
  const probes = await checker
    .runProbes(signal)
    .catch((error: unknown) => brokenProbes(messageOf(error)));
  signal.throwIfAborted();
  return probes;
}
