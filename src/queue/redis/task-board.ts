import { Queue } from "bullmq";
import { checkOf, selectedCount } from "../../protocol/checks.js";
import type { Subject } from "../../protocol/job.js";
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
  key: string;
  reason: string;
}

function* batches<T>(items: readonly T[]): Iterable<T[]> {
  for (let start = 0; start < items.length; start += BATCH) yield items.slice(start, start + BATCH);
}

/** One run's jobs in the BullMQ queue that it shares with other runs. */
export class TaskBoard {
  private readonly queue: Queue<Task>;
  /** Subjects' keys by task id. */
  private readonly keys = new Map<string, string>();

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
  async submit(channel: Channel, subjects: readonly Subject[]): Promise<void> {
    const { run } = this.sink;
    const options = {
      // Smaller runs go first, so one model's check never waits for a sweep.
      priority: Math.min(selectedCount(run), LOWEST_PRIORITY),
      attempts: MAX_TRIES,
      backoff: { type: "worker" },
      removeOnComplete: true,
      removeOnFail: { age: KEEP_FAILED_SECONDS },
    };
    for (const batch of batches(subjects)) {
      const jobs = batch.map((subject) => {
        const jobId = taskId(channel.id, subject.key);
        this.keys.set(jobId, subject.key);
        const data = { runId: run.id, channel: channel.id, job: jobFor(run, subject) };
        return { name: checkOf(subject), data, opts: { ...options, jobId } };
      });
      await this.guard(() => this.queue.addBulk(jobs));
    }
  }

  /** Jobs that BullMQ gave up on, most often without running our code. */
  async failed(): Promise<FailedTask[]> {
    const jobs = await this.guard(() => this.queue.getFailed());
    return jobs.flatMap(({ id = "", failedReason: reason }) => {
      const key = this.keys.get(id);
      return key ? [{ id, key, reason }] : [];
    });
  }

  async isIdle(): Promise<boolean> {
    const states = ["waiting", "prioritized", "delayed", "active"] as const;
    return (await this.guard(() => this.queue.getJobCountByTypes(...states))) === 0;
  }

  async remove(ids: readonly string[]): Promise<void> {
    for (const batch of batches(ids)) await Promise.all(batch.map((id) => this.queue.remove(id)));
  }

  /** Takes back the jobs that have no result. Any that stay are dropped by the next worker. */
  withdraw(): Promise<void> {
    const open = [...this.keys].filter(([, key]) => this.sink.pending.has(key));
    return this.remove(open.map(([id]) => id));
  }

  close(): Promise<void> {
    return this.queue.close();
  }
}
