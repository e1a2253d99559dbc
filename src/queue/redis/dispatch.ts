import { EnvironmentError } from "../../protocol/errors.js";
import { GIVEN_UP, hasCostTooManyWorkers } from "../attempt.js";
import { incompatibility } from "../compatibility.js";
import { Detached, type RunSink } from "../work-queue.js";
import { Channel } from "./channel.js";
import type { Link } from "./link.js";
import type { RunEvent } from "./messages.js";
import { listWorkers } from "./roster.js";
import { type FailedTask, TaskBoard } from "./task-board.js";
import { type Guard, receiveArtifact } from "./transfer.js";

export const POLL_MS = 250;
const INSPECT_MS = 1000;
/** How often BullMQ may give one job up before we do. */
const MOST_ROUNDS = 3;

class NoWorker extends EnvironmentError {}

/** Sends one run's jobs out and collects the answers, until every subject has one. */
export class Dispatch {
  private readonly board: TaskBoard;
  private readonly guard: Guard;
  private readonly leftOut = new Set<string>();
  private readonly rounds = new Map<string, number>();
  private aloneSince?: number;

  constructor(
    private readonly link: Link,
    private readonly sink: RunSink,
    private readonly signal: AbortSignal,
    private readonly options: { waitSeconds: number; log(line: string): void },
  ) {
    this.guard = (command) => link.within(command, signal, options.waitSeconds);
    this.board = new TaskBoard(link, sink, this.guard);
  }

  async run(): Promise<void> {
    try {
      while (!this.finished) await this.runChannel();
    } finally {
      await this.link.briefly(() => this.board.close());
    }
  }

  private get finished(): boolean {
    return this.sink.pending.size === 0;
  }

  /** While workers may still answer, the channel stays open for whoever resumes the run. */
  private async runChannel(): Promise<void> {
    const channel = await this.guard(() => Channel.open(this.link.redis, this.sink.run.id));
    try {
      await this.collect(channel);
    } catch (error) {
      const cancelled = this.signal.aborted && !(this.signal.reason instanceof Detached);
      if (cancelled || error instanceof NoWorker) await this.close(channel);
      throw error;
    }
    if (!this.finished) this.options.log("Redis has lost jobs of this run; sending them again.");
    await this.close(channel);
  }

  private async close(channel: Channel): Promise<void> {
    await this.link.briefly(() => channel.close().then(() => this.board.withdraw()));
  }

  /** Returns when the run is finished, or when Redis no longer has its jobs. */
  private async collect(channel: Channel): Promise<void> {
    await this.drain(channel);
    await this.board.submit(channel, [...this.sink.pending.values()]);
    let inspectedAt = 0;
    while (!this.finished) {
      if (Date.now() - inspectedAt >= INSPECT_MS) {
        if (!(await this.inspect(channel)) || this.finished) return;
        inspectedAt = Date.now();
      }
      await this.receive(channel, POLL_MS);
    }
  }

  /** Looks for what no event announces. False when the jobs have vanished. */
  private async inspect(channel: Channel): Promise<boolean> {
    if (!(await this.guard(() => channel.isOpen()))) return false;
    const idle = await this.board.isIdle();
    const failed = await this.board.failed();
    if (idle || failed.length > 0) {
      // A worker posts its result before its job ends, so these events must count first.
      await this.drain(channel);
      for (const task of failed) this.giveUpIfDue(task);
      await this.guard(() => this.board.remove(failed.map(({ id }) => id)));
      const again = failed.flatMap(({ key }) => this.sink.pending.get(key) ?? []);
      await this.board.submit(channel, again);
      if (again.length > 0) return true;
    }
    if (!idle && !this.finished) await this.watchWorkers();
    return !idle;
  }

  /** BullMQ counts every lock that ran out, and an outage of Redis ends those of living workers. */
  private giveUpIfDue({ key, reason }: FailedTask): void {
    const rounds = (this.rounds.get(key) ?? 0) + 1;
    this.rounds.set(key, rounds);
    if (hasCostTooManyWorkers(this.sink.attempts(key))) this.sink.recordLost(key, GIVEN_UP);
    else if (rounds >= MOST_ROUNDS) this.sink.recordLost(key, `The queue gave up: ${reason}`);
  }

  private async watchWorkers(): Promise<void> {
    const { run } = this.sink;
    let suitable = 0;
    for (const worker of await this.guard(() => listWorkers(this.link.redis))) {
      const difference = incompatibility(run.conditions, worker.conditions);
      if (!difference) suitable += 1;
      else if (worker.conditions.backend === run.backend && !this.leftOut.has(worker.name)) {
        this.leftOut.add(worker.name);
        this.options.log(`Worker ${worker.name} takes no part in this run: its ${difference}.`);
      }
      for (const { runId, key, progress } of worker.activities) {
        if (runId === run.id) this.sink.progress(key, progress);
      }
    }
    if (suitable > 0) this.aloneSince = undefined;
    else this.waitForWorker();
  }

  private waitForWorker(): void {
    const { waitSeconds, log } = this.options;
    const wanted = `${this.sink.run.backend} worker with this run's versions on ${this.link.address}`;
    if (this.aloneSince === undefined) log(`Waiting for a ${wanted}.`);
    this.aloneSince ??= Date.now();
    if (Date.now() - this.aloneSince >= waitSeconds * 1000) {
      throw new NoWorker(`No ${wanted} after ${waitSeconds} s.`);
    }
  }

  private async drain(channel: Channel): Promise<void> {
    while ((await this.receive(channel, 1)) > 0);
  }

  /** Stores a batch of events, and only then takes it out of Redis. */
  private async receive(channel: Channel, blockMs: number): Promise<number> {
    const { sink, guard } = this;
    const received = await guard(() => channel.receive(blockMs));
    if (received.length === 0) return 0;
    for (const { event } of received) {
      if (!event) this.options.log("Ignored a malformed message from a worker.");
      if (event?.type !== "artifact") continue;
      const whole = await receiveArtifact(channel, event, sink.artifacts, guard);
      if (!whole) this.options.log(`Artifact ${event.sha256} arrived damaged, and is left out.`);
    }
    sink.batch(() => {
      for (const { event } of received) if (event) this.record(event);
    });
    await guard(() => channel.acknowledge(received));
    return received.length;
  }

  private record(event: RunEvent): void {
    if (event.type === "result") this.sink.recordResult(event.key, event.result, event.attempt);
    if (event.type !== "attempt") return;
    if (event.verdict) this.sink.announce(event.key, event.verdict, event.attempt);
    else this.sink.recordAttempt(event.key, event.attempt);
  }
}
