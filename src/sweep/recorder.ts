import { type KnownFailure, markKnownFailures } from "../expectations/known-failures.js";
import { plannedCells } from "../protocol/cells.js";
import type { JobProgress } from "../protocol/checker.js";
import { isSelected, SELECTED_CHECKS, unjudgedResult } from "../protocol/checks.js";
import type { Subject } from "../protocol/job.js";
import type { Attempt, Result, Run } from "../protocol/results.js";
import { jobFor, type PlacedRun, type RunSink } from "../queue/work-queue.js";
import type { Artifacts } from "../store/artifacts.js";
import type { Store } from "../store/store.js";
import { Progress } from "./progress.js";
import { earlierSizes } from "./sizes.js";
import { verifiedResult } from "./verify.js";

function withAttempt(attempts: Attempt[], attempt: Attempt): Attempt[] {
  const index = attempts.findIndex(
    ({ worker, startedAt }) => worker === attempt.worker && startedAt === attempt.startedAt,
  );
  return index < 0 ? [...attempts, attempt] : attempts.with(index, attempt);
}

export interface ResultObserver {
  /** Ahead of `onResult`, where that waits for timings. */
  onVerdict?(result: Result): void;
  onResult?(result: Result): void;
}

/** Turns what a queue delivers, at least once, into exactly one stored result a subject. */
export class Recorder implements RunSink {
  readonly artifacts: Artifacts;
  readonly pending: Map<string, Subject>;
  readonly tracker: Progress;
  private readonly untimed = new Map<string, { verdict: Result; attempt: Attempt }>();

  constructor(
    private readonly store: Store,
    public run: PlacedRun,
    private readonly known: KnownFailure[],
    private readonly observer: ResultObserver,
  ) {
    this.artifacts = store.artifacts;
    this.pending = new Map(store.pending(run.id).map((each) => [each.key, each]));
    const cells = plannedCells(run.settings).length;
    const sizes = earlierSizes(store, run, this.pending);
    this.tracker = new Progress(run, store.counts(run.id, SELECTED_CHECKS), cells, Date.now, sizes);
  }

  attempts(key: string): Attempt[] {
    return this.store.attempts(this.run.id, key);
  }

  recordAttempt(key: string, attempt: Attempt): void {
    const subject = this.pending.get(key);
    if (!subject) return;
    this.store.saveAttempts(this.run.id, key, withAttempt(this.attempts(key), attempt));
    if (!isSelected(subject)) return;
    if (attempt.outcome === "lost") this.tracker.started(key, subject.id, attempt.worker);
    else this.tracker.stopped(key);
  }

  recordResult(key: string, candidate: unknown, attempt?: Attempt): void {
    const subject = this.pending.get(key);
    if (!subject) return;
    const attempts = attempt ? withAttempt(this.attempts(key), attempt) : this.attempts(key);
    const verified = verifiedResult(jobFor(this.run, subject), candidate);
    const result = this.store.write(() => {
      const named = { ...verified, ...this.presentName(subject, verified.id), attempts };
      const marked = markKnownFailures(named, this.known, this.run.backend);
      this.store.saveResult(this.run.id, marked);
      return marked;
    });
    this.pending.delete(key);
    this.untimed.delete(key);
    // A run's progress leaves the probes out.
    if (!isSelected(subject)) return;
    this.tracker.finished({ ...result, key });
    this.observer.onResult?.(result);
  }

  announce(key: string, candidate: unknown, attempt: Attempt): void {
    const subject = this.pending.get(key);
    if (!subject) return;
    const verdict = verifiedResult(jobFor(this.run, subject), candidate);
    this.recordAttempt(key, attempt);
    this.untimed.set(key, { verdict, attempt });
    this.tracker.judged({ ...verdict, key });
    this.observer.onVerdict?.(verdict);
  }

  /** For a run that stops early: a verdict that was shown is kept, until the run is resumed. */
  keepUntimed(): void {
    for (const [key, { verdict, attempt }] of this.untimed) {
      const kept = { ...verdict, awaitsTimings: true };
      this.recordResult(key, kept, { ...attempt, outcome: "finished" });
    }
  }

  /** Where the plan has the model under both names, each keeps its own. */
  private presentName(subject: Subject, id: string): Pick<Result, "id" | "key"> {
    const renamed = { ...subject, id, key: id };
    const isNew = id !== subject.id && this.store.rename(this.run.id, subject.key, renamed);
    return isNew ? { id, key: id } : { id: subject.id, key: subject.key };
  }

  recordLost(key: string, message: string): void {
    const subject = this.pending.get(key);
    if (!subject) return;
    const lost = { status: "error", reason: "lost" } as const;
    this.recordResult(key, unjudgedResult(jobFor(this.run, subject), lost, "queue", message));
  }

  batch(records: () => void): void {
    this.store.write(records);
  }

  progress(key: string, progress: JobProgress): void {
    this.tracker.advanced(key, progress);
  }

  update(change: Partial<Pick<Run, "state" | "finishedAt" | "probes">>): void {
    const run = { ...this.run, ...change };
    this.store.updateRun(run);
    this.run = run;
  }
}
