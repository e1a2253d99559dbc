import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import {
  DelayedError,
  Queue,
  type Job as QueuedJob,
  UnrecoverableError,
  WaitingError,
  Worker,
} from "bullmq";
import { messageOf } from "../../protocol/errors.js";
import { backoffMs, MAX_LOST } from "../attempt.js";
import { Delivery, type WorkerSetup } from "./delivery.js";
import { Link } from "./link.js";
import { queueName, Task, WIRE_VERSION, type WorkerRecord } from "./messages.js";
import { announce, withdraw } from "./roster.js";
import { type Place, TimingSchedule, type WaitForTurn } from "./timing-schedule.js";

const MAX_HEARTBEAT_MS = 1000;
const MIN_PRESENCE_MS = 5000;
const FAULTS_BEFORE_REST = 3;
const BACKOFFS_IN_A_REST = 6;

export interface WorkerOptions extends WorkerSetup {
  url: string;
  /** The pause before the first retry, and before a postponed job comes round again. */
  firstBackoffMs: number;
  /** Called each time Redis has heard from this worker. */
  onHeartbeat?(): void;
}

/** Takes jobs until `signal` aborts, then hands back those that it holds. */
export async function runWorker(options: WorkerOptions, signal: AbortSignal): Promise<void> {
  const link = new Link(options.url, options.log);
  try {
    await link.requireUsable(signal);
    await new QueueWorker(link, options).run(signal);
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    link.close();
  }
}

function placeOf({ data, priority }: QueuedJob): Place {
  return { channel: data.channel, priority };
}

class QueueWorker {
  private readonly id = randomUUID();
  private readonly bull: Worker;
  private readonly queue: Queue;
  private readonly schedule: TimingSchedule;
  /** Jobs that gave their slot back to wait for their timings. Their locks are ours to renew. */
  private readonly outOfSlot = new Map<Delivery, Promise<void>>();
  private readonly deliveries = new Map<Delivery, Promise<void>>();
  /** The jobs that met a fault of the environment since the last one that did not. */
  private readonly faults = new Set<string | undefined>();
  private stopping = false;
  /** A job that has cost a worker before runs alone, so that it takes no other with it. */
  private suspect?: Delivery;

  constructor(
    private readonly link: Link,
    private readonly options: WorkerOptions,
  ) {
    const { checker, lockMs, firstBackoffMs, log } = options;
    this.queue = new Queue(queueName(checker.conditions), link.bullmq);
    // A failed command rejects by itself.
    this.queue.on("error", () => {});
    this.schedule = new TimingSchedule(checker.concurrency, async () => {
      const [next] = await this.queue.getJobs("prioritized", 0, 0, true);
      return next && placeOf(next);
    });
    this.bull = new Worker(queueName(checker.conditions), (job) => this.take(job), {
      ...link.bullmq,
      concurrency: checker.concurrency,
      lockDuration: lockMs,
      stalledInterval: lockMs,
      maxStalledCount: MAX_LOST - 1,
      runRetryDelay: 1000,
      settings: { backoffStrategy: (tries) => backoffMs(firstBackoffMs, tries) },
    });
    this.bull.on("lockRenewalFailed", (ids) => this.release(ids));
    this.bull.on("failed", (job, error) => log(`Job ${job?.id} did not finish: ${error.message}`));
    this.bull.on("error", (error) => {
      // The link speaks for connection errors, once instead of at every retry.
      if (link.connected && !("syscall" in error)) log(`Queue: ${error.message}`);
    });
  }

  async run(signal: AbortSignal): Promise<void> {
    const { name, checker, lockMs, log } = this.options;
    const { backend } = checker.conditions;
    log(
      `Worker ${name} takes ${backend} jobs from ${this.link.address}, ${checker.concurrency} at once.`,
    );
    while (!signal.aborted) {
      await this.link
        .within(() => this.heartbeat(), signal)
        .catch((error: unknown) => {
          if (!signal.aborted) log(messageOf(error));
        });
      await sleep(Math.min(MAX_HEARTBEAT_MS, lockMs / 3), undefined, { signal }).catch(() => {});
    }
    await this.shutDown();
  }

  private async heartbeat(): Promise<void> {
    const { name, checker, lockMs, onHeartbeat } = this.options;
    const deliveries = [...this.deliveries.keys()];
    const record: WorkerRecord = {
      version: WIRE_VERSION,
      name,
      concurrency: checker.concurrency,
      conditions: checker.conditions,
      activities: deliveries.flatMap(({ activity }) => activity ?? []),
    };
    await announce(this.link.redis, this.id, record, Math.max(lockMs, MIN_PRESENCE_MS));
    onHeartbeat?.();
    for (const delivery of deliveries) {
      if (!(await delivery.channel.isOpen())) delivery.stop("was cancelled");
    }
    await Promise.all([...this.outOfSlot.keys()].map((delivery) => delivery.renewLock()));
    void this.schedule.catchUp();
  }

  private async shutDown(): Promise<void> {
    this.stopping = true;
    await this.bull.pause(true);
    for (const delivery of this.deliveries.keys()) delivery.stop("was handed back");
    await Promise.allSettled([...this.deliveries.values(), ...this.outOfSlot.values()]);
    await this.link.briefly(() => withdraw(this.link.redis, this.id));
    // A gentle close lets a job that is just arriving go back too, but it needs Redis.
    await this.link.briefly(() => this.bull.close(!this.link.connected));
    await this.link.briefly(() => this.queue.close());
  }

  private release(jobIds: readonly (string | undefined)[]): void {
    for (const delivery of this.deliveries.keys()) {
      if (jobIds.includes(delivery.queued.id)) delivery.stop("lost its lock");
    }
  }

  private async take(queued: QueuedJob): Promise<void> {
    const task = Task.safeParse(queued.data);
    if (!task.success) {
      const [issue] = task.error.issues;
      throw new UnrecoverableError(`malformed job (${issue?.path.join(".")}: ${issue?.message})`);
    }
    // Getting a job again proves that the earlier delivery's lock is gone.
    this.release([queued.id]);
    const delivery = new Delivery(queued, task.data, this.link, this.options);
    const { rest } = await this.schedule.untilVerdict(placeOf(queued), (wait) =>
      this.admit(delivery, (signal) => (this.suspect ? Promise.resolve() : wait(signal))),
    );
    if (!rest) return;
    const settled = delivery.settle(rest).finally(() => this.outOfSlot.delete(delivery));
    this.outOfSlot.set(delivery, settled);
    // This error tells BullMQ to leave the job active, and to fetch the next.
    throw new WaitingError();
  }

  private async admit(delivery: Delivery, wait: WaitForTurn): Promise<void> {
    const { queued } = delivery;
    const admission = await delivery.channel.admission(queued.id ?? "");
    if (admission === "drop") return;
    if (admission === "postpone") {
      await queued.moveToDelayed(Date.now() + this.options.firstBackoffMs, queued.token);
      throw new DelayedError();
    }
    if (this.stopping || this.suspect) delivery.stop("was handed back");
    const alone = queued.stalledCounter > 0 && !this.suspect;
    const done = alone ? this.runAlone(delivery, wait) : this.perform(delivery, wait);
    this.deliveries.set(delivery, done);
    await done.finally(() => this.deliveries.delete(delivery));
  }

  /** A broken machine fails fastest, and without a rest would use up every model's tries. */
  private async perform(delivery: Delivery, wait: WaitForTurn): Promise<void> {
    const { firstBackoffMs, log } = this.options;
    const restMs = this.faults.size >= FAULTS_BEFORE_REST ? firstBackoffMs * BACKOFFS_IN_A_REST : 0;
    if (restMs > 0)
      log(`Resting ${restMs / 1000} s: ${this.faults.size} jobs in a row met a fault.`);
    await delivery.run(restMs, wait).finally(() => {
      if (delivery.faulted) this.faults.add(delivery.queued.id);
      else if (delivery.faulted === false) this.faults.clear();
    });
  }

  private async runAlone(delivery: Delivery, wait: WaitForTurn): Promise<void> {
    this.suspect = delivery;
    this.bull.concurrency = 1;
    try {
      await Promise.allSettled([...this.deliveries.values(), this.schedule.timeAll()]);
      await this.perform(delivery, wait);
    } finally {
      this.suspect = undefined;
      this.bull.concurrency = this.options.checker.concurrency;
    }
  }
}
