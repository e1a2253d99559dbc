import { setTimeout as sleep } from "node:timers/promises";
import { type Job as QueuedJob, WaitingError } from "bullmq";
import type { Checker, JobContext } from "../../protocol/checker.js";
import { messageOf, UsageError } from "../../protocol/errors.js";
import type { Job } from "../../protocol/job.js";
import type { Attempt, Result } from "../../protocol/results.js";
import {
  environmentError,
  environmentFault,
  MAX_TRIES,
  runJob,
  startAttempt,
  whileWaiting,
} from "../attempt.js";
import { Channel } from "./channel.js";
import type { Link } from "./link.js";
import type { Activity, RunEvent, Task } from "./messages.js";
import type { WaitForTurn } from "./timing-schedule.js";
import { type Guard, sendArtifact } from "./transfer.js";

export interface WorkerSetup {
  name: string;
  checker: Checker;
  lockMs: number;
  /** The job as this worker will run it. Throws UsageError to refuse it. */
  admit(job: Job): Job;
  log(line: string): void;
}

export type StopReason = "lost its lock" | "was cancelled" | "was handed back";

/** One task in the hands of one worker. */
export class Delivery {
  readonly channel: Channel;
  activity?: Activity;
  /** Whether the checker met a fault of the environment. Unset until it has a result. */
  faulted?: boolean;
  private readonly controller = new AbortController();
  private readonly guard: Guard;
  private stopReason?: StopReason;
  private open?: { key: string; attempt: Attempt };

  constructor(
    readonly queued: QueuedJob,
    private readonly task: Task,
    private readonly link: Link,
    private readonly setup: WorkerSetup,
  ) {
    this.channel = new Channel(link.redis, task.runId, task.channel);
    this.guard = (command) => link.within(command, this.controller.signal);
  }

  stop(reason: StopReason): void {
    this.stopReason ??= reason;
    this.controller.abort(new Error(`The job ${reason}.`));
  }

  /** Ends as a BullMQ processor must: returning completes the job, and throwing retries it. */
  async run(restMs: number, wait: WaitForTurn): Promise<void> {
    const { signal } = this.controller;
    try {
      if (restMs > 0) await sleep(restMs, undefined, { signal });
      signal.throwIfAborted();
      await this.attempt(this.task.job, wait);
    } catch (error) {
      if (this.stopReason) return this.windUp(this.stopReason);
      await this.link.briefly(() => this.endAttempt("retried", messageOf(error)));
      throw error;
    }
  }

  async renewLock(): Promise<void> {
    const { queued, setup } = this;
    if (!(await queued.extendLock(queued.token ?? "", setup.lockMs))) this.stop("lost its lock");
  }

  /** For a job that outlives its processor: does what BullMQ does when a processor ends. */
  async settle(rest: Promise<void>): Promise<void> {
    const { queued, link } = this;
    const token = queued.token ?? "";
    await rest.then(
      () => link.briefly(() => queued.moveToCompleted(null, token, false)),
      async (error: Error) => {
        if (error instanceof WaitingError) return;
        await link.briefly(() => queued.moveToFailed(error, token));
      },
    );
  }

  private async attempt(job: Job, wait: WaitForTurn): Promise<void> {
    const { key, id } = job.subject;
    const attempt = startAttempt(this.setup.name);
    this.open = { key, attempt };
    await this.post({ type: "attempt", key, attempt });
    this.setup.log(`${id}: started`);
    const result = await this.resultOf(job, async (verdict) => {
      if (this.queued.attemptsMade > 0 || environmentFault(verdict) !== undefined) return;
      await this.post({ type: "attempt", key, attempt: whileWaiting(attempt), verdict });
      this.activity = undefined;
      await wait(this.controller.signal);
      this.controller.signal.throwIfAborted();
      await this.post({ type: "attempt", key, attempt });
    });
    await this.answer({
      type: "result",
      key,
      result,
      attempt: { ...attempt, outcome: "finished" },
    });
    this.setup.log(`${id}: ${[result.status, result.reason].join(" ").trim()}`);
  }

  private async resultOf(job: Job, beforeTimings: JobContext["beforeTimings"]): Promise<Result> {
    let admitted: Job;
    try {
      admitted = this.setup.admit(job);
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
      return environmentError(job, `Worker ${this.setup.name} refused the job: ${error.message}`);
    }
    const result = await runJob(this.setup.checker, admitted, {
      signal: this.controller.signal,
      saveArtifact: (path) => sendArtifact(this.channel, path, this.guard),
      beforeTimings,
      onProgress: (progress) => {
        this.activity = { runId: job.runId, key: job.subject.key, progress };
      },
    });
    const fault = environmentFault(result);
    this.faulted = fault !== undefined;
    if (fault !== undefined && this.queued.attemptsMade + 1 < MAX_TRIES) throw new Error(fault);
    return result;
  }

  /** Only the holder of the lock may answer: anyone else's job has gone to another worker. */
  private async answer(event: RunEvent): Promise<void> {
    await this.guard(() => this.renewLock());
    this.controller.signal.throwIfAborted();
    await this.post(event, this.queued.id);
  }

  private post(event: RunEvent, answeredTask?: string): Promise<void> {
    return this.guard(() => this.channel.post(event, answeredTask));
  }

  private async windUp(reason: StopReason): Promise<void> {
    this.setup.log(`${this.task.job.subject.id}: stopped, because the job ${reason}`);
    if (reason === "was cancelled") return;
    // This worker lives, so whatever cost it the lock, such as a pause of Redis, was not the model.
    if (reason === "lost its lock")
      this.link.eventually(() => this.endAttempt("handed-back", "Its lock ran out."));
    if (reason === "was handed back") {
      await this.link.briefly(async () => {
        await this.endAttempt("handed-back");
        await this.queued.moveToWait(this.queued.token);
      });
    }
    // This error tells BullMQ to leave the job where it now is.
    throw new WaitingError();
  }

  private async endAttempt(outcome: Attempt["outcome"], message?: string): Promise<void> {
    if (!this.open) return;
    const { key, attempt } = this.open;
    await this.channel.post({ type: "attempt", key, attempt: { ...attempt, outcome, message } });
  }
}
