import { Queue } from "bullmq";
import { MAX_TRIES } from "../attempt.js";
import { jobFor, type RunSink } from "../work-queue.js";
import type { Channel } from "./channel.js";
import type { Link } from "./link.js";
import { queueName, type Task, taskId } from "./messages.js";
import type { Guard } from "./transfer.js";

const BATCH = 500;
const LOWEST_PRIORITY = 2 ** 21 - 1;
const KEEP_FAILED_SECONDS = 30 * 24 * 3600;

export interface FailedTask {
  id: string;
  /** Absent for the probes. */
  key?: string;
  reason: string;
}

function* batches<T>(items: readonly T[]): Iterable<T[]> {
  for (let start = 0; start < items.length; start += BATCH) yield items.slice(start, start + BATCH);
}

/** One run's jobs in the BullMQ queue that it shares with other runs. */
export class TaskBoard {
  private readonly queue: Queue<Task>;
  /** Model keys by task id. */
  private readonly keys = new Map<string, string | undefined>();

  constructor(
    link: Link,
    private readonly sink: RunSink,
    private readonly guard: Guard,
  ) {
    this.queue = new Queue(queueName(sink.run.conditions), link.bullmq);
    // The link reports connection errors, and a failed command rejects by itself.
    this.queue.on("error", () => {});
  }

  /** Adding a job that is already queued changes nothing, so a resumed run may call this. */
  async submit(channel: Channel): Promise<void> {
    const { run, pending, needsProbes } = this.sink;
    const address = { runId: run.id, channel: channel.id };
    const tasks: Task[] = [...pending.values()].map((model) => ({
      ...address,
      kind: "model",
      job: jobFor(run, model),
    }));
    if (needsProbes) tasks.push({ ...address, kind: "probes" });
    const options = {
      // Smaller runs go first, so one model's check never waits for a sweep.
      priority: Math.min(run.plannedModels, LOWEST_PRIORITY),
      attempts: MAX_TRIES,
      backoff: { type: "worker" },
      removeOnComplete: true,
      removeOnFail: { age: KEEP_FAILED_SECONDS },
    };
    this.keys.clear();
    for (const batch of batches(tasks)) {
      const jobs = batch.map((data) => {
        const key = data.kind === "model" ? data.job.model.key : undefined;
        const jobId = taskId(channel.id, key);
        this.keys.set(jobId, key);
        return { name: data.kind, data, opts: { ...options, jobId } };
      });
      await this.guard(this.queue.addBulk(jobs));
    }
  }

  /** Jobs that BullMQ gave up on, most often without running our code. */
  async failed(): Promise<FailedTask[]> {
    const jobs = await this.guard(this.queue.getFailed());
    return jobs.flatMap(({ id, failedReason }) =>
      id && this.keys.has(id) ? [{ id, key: this.keys.get(id), reason: failedReason }] : [],
    );
  }

  async isIdle(): Promise<boolean> {
    const states = ["waiting", "prioritized", "delayed", "active"] as const;
    return (await this.guard(this.queue.getJobCountByTypes(...states))) === 0;
  }

  async remove(ids: readonly string[]): Promise<void> {
    for (const batch of batches(ids)) await Promise.all(batch.map((id) => this.queue.remove(id)));
  }

  /** Takes back the jobs that have no result. Any that stay are dropped by the next worker. */
  withdraw(): Promise<void> {
    const open = [...this.keys].filter(([, key]) => !key || this.sink.pending.has(key));
    return this.remove(open.map(([id]) => id));
  }

  close(): Promise<void> {
    return this.queue.close();
  }
}
