import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { Checker, JobContext } from "../protocol/checker.js";
import type { Conditions } from "../protocol/conditions.js";
import { EnvironmentError } from "../protocol/errors.js";
import type { Job, Subject } from "../protocol/job.js";
import {
  backoffMs,
  defaultWorkerName,
  environmentFault,
  GIVEN_UP,
  hasCostTooManyWorkers,
  MAX_TRIES,
  runJob,
  startAttempt,
  whileWaiting,
} from "./attempt.js";
import { incompatibility } from "./compatibility.js";
import { TimingTurns } from "./timing-turns.js";
import { type BackendChoice, jobFor, type RunSink, type WorkQueue } from "./work-queue.js";

/** Runs jobs on a checker in this process, which is opened when it is first needed. */
export class Pool implements WorkQueue {
  private checker?: Checker;

  constructor(
    private readonly openChecker: (backend: BackendChoice) => Promise<Checker>,
    private readonly firstBackoffMs = 2000,
  ) {}

  async offer(backend: BackendChoice): Promise<Conditions> {
    return (await this.open(backend)).conditions;
  }

  async execute(sink: RunSink, signal: AbortSignal): Promise<void> {
    const checker = await this.open(sink.run.backend);
    const difference = incompatibility(sink.run.conditions, checker.conditions);
    if (difference) {
      throw new EnvironmentError(`This machine cannot continue run ${sink.run.id}: ${difference}.`);
    }
    const broken = new AbortController();
    const stop = AbortSignal.any([signal, broken.signal]);
    setMaxListeners(0, stop);
    const subjects = [...sink.pending.values()];
    const turns = new TimingTurns();
    let claimed = 0;
    const firstVerdict = new AbortController();
    const lane = async (position: number): Promise<void> => {
      if (position > 0 && checker.headStartMs) {
        const over = AbortSignal.any([stop, firstVerdict.signal]);
        await sleep(checker.headStartMs, undefined, { signal: over }).catch(() => {});
      }
      while (claimed < subjects.length && !turns.isFull) {
        const job = jobFor(sink.run, subjects[claimed++] as Subject);
        const next = subjects[Math.max(claimed, checker.concurrency)];
        if (next && !stop.aborted) checker.expect?.(jobFor(sink.run, next));
        await turns.untilVerdict((wait) => this.attempt(checker, job, sink, stop, wait));
        firstVerdict.abort();
      }
    };
    const onError = (error: unknown): void => broken.abort(error);
    while (claimed < subjects.length && !stop.aborted) {
      const lanes = Array.from({ length: checker.concurrency }, (_, position) => lane(position));
      await Promise.all(lanes.map((each) => each.catch(onError)));
      await turns.finish(onError);
    }
    stop.throwIfAborted();
  }

  /** It opens another checker if it is used again. */
  async close(): Promise<void> {
    const { checker } = this;
    this.checker = undefined;
    await checker?.close();
  }

  private async open(backend: BackendChoice): Promise<Checker> {
    this.checker ??= await this.openChecker(backend);
    return this.checker;
  }

  private async attempt(
    checker: Checker,
    job: Job,
    sink: RunSink,
    signal: AbortSignal,
    waitForTurn: () => Promise<void>,
  ): Promise<void> {
    const { key } = job.subject;
    if (hasCostTooManyWorkers(sink.attempts(key))) {
      sink.recordLost(key, GIVEN_UP);
      return;
    }
    for (let tries = 1; ; tries += 1) {
      signal.throwIfAborted();
      const attempt = startAttempt(defaultWorkerName());
      sink.recordAttempt(key, attempt);
      const context: JobContext = {
        signal,
        saveArtifact: (path) => sink.artifacts.addFile(path),
        onProgress: (progress) => sink.progress(key, progress),
        beforeTimings: async (verdict) => {
          if (tries > 1 || environmentFault(verdict) !== undefined) return;
          sink.announce(key, verdict, whileWaiting(attempt));
          await waitForTurn();
          signal.throwIfAborted();
          sink.recordAttempt(key, attempt);
        },
      };
      const result = await runJob(checker, job, context).catch((error: unknown) => {
        sink.recordAttempt(key, { ...attempt, outcome: "handed-back" });
        throw error;
      });
      const message = environmentFault(result);
      if (message === undefined || tries === MAX_TRIES) {
        sink.recordResult(key, result, { ...attempt, outcome: "finished" });
        return;
      }
      sink.recordAttempt(key, { ...attempt, outcome: "retried", message });
      await sleep(backoffMs(this.firstBackoffMs, tries), undefined, { signal });
    }
  }
}
