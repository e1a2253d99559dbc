import type { Conditions } from "./conditions.js";
import type { Job, Subject } from "./job.js";
import type { Result } from "./results.js";
import type { Stage } from "./vocabulary.js";

export interface JobProgress {
  stage: Stage;
  /** For example `fuse high`, or `model.safetensors 40%`. */
  detail: string;
  cellsDone: number;
  /** The share of its timings that have been taken. */
  timed?: number;
}

export interface JobContext {
  /** Aborting stops the job's runners, and the check rejects with the signal's reason. */
  signal: AbortSignal;
  /** Keeps a copy of a local file under its content hash. */
  saveArtifact(path: string): Promise<{ sha256: string; bytes: number }>;
  onProgress(progress: JobProgress): void;
  /** Hears the result without its timings, which wait for the answer. No runner is then alive. */
  beforeTimings?(verdict: Result): Promise<void>;
  /** `inherited`: those that the runtime itself imported, and holds until it is started again. */
  onRead?(paths: readonly string[], inherited: readonly string[]): void;
}

/** The work on one kind of subject. */
export interface Check<Of extends Subject = Subject> {
  /**
   * Resolves with one result for each planned cell, whatever the subject does; the queue fills in
   * `attempts`. Rejects only when aborted, or when `saveArtifact` does.
   */
  run(job: Job<Of>, context: JobContext): Promise<Result>;
  /** Names a job that is soon to come, so that its download can start. */
  expect?(job: Job<Of>): void;
  close?(): Promise<void>;
}

/** Every check, on one machine whose backend the canary has proven. Both queues drive it alike. */
export interface Checker extends Check {
  readonly conditions: Conditions;
  /** How many jobs this machine's cores and chips allow at once. The checker rations memory. */
  readonly concurrency: number;
  /** Where those jobs slow each other down: how long a run's first may go alone, for an early verdict. */
  readonly headStartMs?: number;
  close(): Promise<void>;
}
