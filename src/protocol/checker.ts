import type { Conditions } from "./conditions.js";
import type { Job } from "./job.js";
import type { ModelResult, ProbeResult } from "./results.js";
import type { Stage } from "./vocabulary.js";

export interface JobProgress {
  stage: Stage;
  /** For example `fuse high`, or `model.safetensors 40%`. */
  detail: string;
  cellsDone: number;
}

export interface JobContext {
  /** Aborting stops the job's runners, and the handler rejects with the signal's reason. */
  signal: AbortSignal;
  /** Keeps a copy of a local file under its content hash. */
  saveArtifact(path: string): Promise<{ sha256: string; bytes: number }>;
  onProgress(progress: JobProgress): void;
}

/**
 * Resolves with one result for each planned cell, whatever the model does; the queue fills in
 * `attempts`. Rejects only when aborted, or when `saveArtifact` does.
 */
export type JobHandler = (job: Job, context: JobContext) => Promise<ModelResult>;

/** One machine's working backend, proven by the canary. Both queues drive it alike. */
export interface Checker {
  readonly conditions: Conditions;
  /** How many jobs this machine's cores and chips allow at once. The checker rations memory. */
  readonly concurrency: number;
  readonly handle: JobHandler;
  /** Names a job that is soon to come, so that its download can start. */
  expect?(job: Job): void;
  runProbes(signal: AbortSignal): Promise<ProbeResult[]>;
  close(): Promise<void>;
}
