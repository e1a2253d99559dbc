import { access } from "node:fs/promises";
import { defaultRepeatStrategy, Queue, Worker } from "bullmq";
import { messageOf, UsageError } from "../protocol/errors.js";
import type { Link } from "../queue/redis/link.js";
import { suitePath } from "../sources/select/suites.js";
import type { Schedule } from "../sweep/config.js";
import { settingsOf } from "../sweep/plan.js";

const QUEUE = "schedules";

/** Finds at start-up what would otherwise go wrong in the night. Asks the Hub nothing. */
export async function requireValidSchedule({ name, cron, timezone, run }: Schedule): Promise<void> {
  let part = "cron or timezone";
  try {
    new Intl.DateTimeFormat("en", { timeZone: timezone });
    if (!defaultRepeatStrategy(Date.now(), { pattern: cron, tz: timezone })) {
      throw new Error("it never comes round");
    }
    part = "run";
    await settingsOf(run);
    if (run.suite) await suitePath(run.suite);
    if (run.list) await access(run.list);
  } catch (cause) {
    throw new UsageError(`Schedule ${name} has a bad ${part}: ${messageOf(cause)}`, { cause });
  }
}

export interface SchedulerOptions {
  schedules: readonly Schedule[];
  /** Resolves once the run is stored. */
  start(schedule: Schedule): Promise<void>;
  isRunning(schedule: Schedule): boolean;
  log(line: string): void;
}

/** Keeps BullMQ's job schedulers equal to the config file, and starts their runs. */
export class Scheduler {
  private readonly queue: Queue;
  private readonly worker: Worker;
  private readonly starting = new Set<string>();

  constructor(
    private readonly link: Link,
    private readonly options: SchedulerOptions,
  ) {
    this.queue = new Queue(QUEUE, link.bullmq);
    this.worker = new Worker(QUEUE, async (job) => this.fire(job.name), {
      ...link.bullmq,
      runRetryDelay: 1000,
    });
    // The health check reports a lost connection.
    this.queue.on("error", () => {});
    this.worker.on("error", () => {});
    // Redis may have come back empty, so the schedulers are written on every connection.
    link.redis.on("ready", () => this.install());
    if (link.connected) this.install();
  }

  async close(): Promise<void> {
    await this.link.briefly(() => Promise.all([this.worker.close(true), this.queue.close()]));
  }

  private install(): void {
    this.synchronize().catch((error: unknown) => {
      this.options.log(`Cannot install the schedules: ${messageOf(error)}`);
    });
  }

  private async synchronize(): Promise<void> {
    const { schedules } = this.options;
    const installed = await this.queue.getJobSchedulers();
    for (const { key } of installed) {
      if (!schedules.some(({ name }) => name === key)) await this.queue.removeJobScheduler(key);
    }
    for (const { name, cron, timezone } of schedules) {
      // Writing an equal scheduler again would drop a turn that fell due while we were away.
      const current = installed.find(({ key }) => key === name);
      if (current?.pattern === cron && current.tz === timezone) continue;
      const opts = { removeOnComplete: true, removeOnFail: true };
      await this.queue.upsertJobScheduler(name, { pattern: cron, tz: timezone }, { name, opts });
    }
  }

  /** BullMQ keeps time whatever became of the last turn, so overlap is ours to prevent. */
  private fire(name: string): void {
    const { schedules, start, isRunning, log } = this.options;
    const schedule = schedules.find((each) => each.name === name);
    if (!schedule) return;
    if (this.starting.has(name) || isRunning(schedule)) {
      log(`Schedule ${name} skips a turn: its last run is still going.`);
      return;
    }
    this.starting.add(name);
    start(schedule)
      .catch((error: unknown) => log(`Schedule ${name} could not start: ${messageOf(error)}`))
      .finally(() => this.starting.delete(name));
  }
}
