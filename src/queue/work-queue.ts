import type { JobProgress } from "../protocol/checker.js";
import type { Conditions } from "../protocol/conditions.js";
import type { Job, Subject } from "../protocol/job.js";
import type { Attempt, Run } from "../protocol/results.js";
import type { Backend } from "../protocol/vocabulary.js";
import type { Artifacts } from "../store/artifacts.js";

export type BackendChoice = Backend | "auto";

/** A run that knows where it runs. */
export type PlacedRun = Run & { conditions: Conditions };

/** The coordinator, as a queue sees it. Every method may be told the same thing twice. */
export interface RunSink {
  readonly run: PlacedRun;
  readonly artifacts: Artifacts;
  /** The subjects without a result, by key, in plan order. */
  readonly pending: ReadonlyMap<string, Subject>;
  attempts(key: string): Attempt[];
  recordAttempt(key: string, attempt: Attempt): void;
  /** Verifies the result, and stores it unless the subject has one. */
  recordResult(key: string, result: unknown, attempt?: Attempt): void;
  /** Verifies the verdict of a model whose result waits for its timings, and shows it. */
  announce(key: string, verdict: unknown, attempt: Attempt): void;
  recordLost(key: string, message: string): void;
  /** Stores everything that `records` records in one commit. */
  batch(records: () => void): void;
  progress(key: string, progress: JobProgress): void;
}

/** Carries jobs to checkers: a pool in this process, or BullMQ. */
export interface WorkQueue {
  /** The conditions under which a new run would be judged. */
  offer(backend: BackendChoice, signal: AbortSignal): Promise<Conditions>;
  /** Resolves once nothing is pending. When aborted, stops the work and rejects. */
  execute(sink: RunSink, signal: AbortSignal): Promise<void>;
  close(): Promise<void>;
}

/** As an abort reason: the coordinator is leaving, but remote workers should carry on. */
export class Detached extends Error {
  override readonly name = "Detached";
}

export function jobFor(run: Run, subject: Subject): Job {
  return { version: 1, runId: run.id, subject, settings: run.settings };
}
