import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Incident } from "../protocol/facts.js";
import type { Fork, Reply, Requests } from "../protocol/runner.js";
import { RunnerFailure } from "./failure.js";
import type { ForkServer } from "./fork-server.js";
import { Meeting, requireChips } from "./ranks/meeting.js";
import { type RequestOptions, Runner, STOPPED } from "./runner.js";

/** A rank's death makes others raise, and may be heard of later than that. */
const MS_TO_HEAR_OF_A_DEATH = 500;

export interface GroupOptions {
  role: Fork["role"];
  ranks?: number;
  log?: string;
  reusePrograms?: boolean;
}

/** One runner for each rank, with one life. Rank 0 claims the chips and the machine for all. */
export class RunnerGroup {
  private readonly ended: Promise<void>;

  private constructor(
    private readonly runners: Runner[],
    private readonly meeting?: Meeting,
  ) {
    const exits = runners.map((runner) => runner.exited);
    void Promise.race(exits).then(() => this.end(STOPPED));
    this.ended = Promise.all(exits).then(() => meeting?.close());
  }

  static async start(
    server: ForkServer,
    { role, ranks = 1, log, reusePrograms = false }: GroupOptions,
    signal: AbortSignal,
  ): Promise<RunnerGroup> {
    const ready = await server.ready;
    requireChips(ranks, ready);
    let group: RunnerGroup | undefined;
    const meeting =
      ranks > 1
        ? await Meeting.open(server.folder, ranks, ready.backend, (why) => group?.end(why))
        : undefined;
    const stem = join(server.folder, randomUUID());
    const shared = { role, ranks, reusePrograms, log: log ?? `${stem}.log`, chipsFile: stem };
    const start = (_: unknown, rank: number): Promise<Runner> =>
      Runner.start(
        server,
        { ...shared, rank, variables: meeting?.variablesOf(rank) ?? {} },
        signal,
      );
    try {
      group = new RunnerGroup(await Promise.all(Array.from({ length: ranks }, start)), meeting);
      return group;
    } catch (error) {
      meeting?.close();
      throw error;
    }
  }

  get alive(): boolean {
    return this.runners.every((runner) => runner.alive);
  }

  /** Rank 0's reply, once all have one. Rejects with a RunnerFailure, or an abort's reason. */
  async request<Type extends keyof Requests>(
    type: Type,
    body: Requests[Type],
    options: RequestOptions,
  ): Promise<Reply<Type>> {
    return (await this.requestEach(type, () => body, options))[0];
  }

  async requestEach<Type extends keyof Requests>(
    type: Type,
    bodyOf: (rank: number) => Requests[Type],
    options: RequestOptions,
  ): Promise<[Reply<Type>, ...Reply<Type>[]]> {
    const [leader, ...others] = this.runners as [Runner, ...Runner[]];
    if (!this.meeting) return [await leader.request(type, bodyOf(0), options)];
    let first!: Promise<Reply<Type>>;
    // The leader may wait for the machine, which must not run down the others' clocks.
    await new Promise<unknown>((onStarted) => {
      first = leader.request(type, bodyOf(0), { ...options, onStarted: () => onStarted(true) });
      first.catch(onStarted);
    });
    const rest = others.map((runner, at) => runner.request(type, bodyOf(at + 1), options));
    try {
      return await this.meeting.watching(Promise.all([first, ...rest]), {
        hasFinished: (rank) => !this.runners[rank]?.working,
        waitsForRewriter: () => this.runners.some((runner) => runner.waitsForRewriter),
      });
    } catch (error) {
      throw await this.causeAmong([first, ...rest], error);
    }
  }

  /** For a group that has one thing to do. */
  requestAndStop: RunnerGroup["request"] = (...request) =>
    this.request(...request).finally(() => this.stop());

  stop(): Promise<void> {
    this.end(STOPPED);
    return this.ended;
  }

  private end(incident: Incident): void {
    for (const runner of this.runners) runner.end(incident);
  }

  /** Ends the ranks, which may be waiting for the one that failed. */
  private async causeAmong(replies: Promise<unknown>[], earliest: unknown): Promise<unknown> {
    const settled = Promise.allSettled(replies);
    await Promise.race([settled, sleep(MS_TO_HEAR_OF_A_DEATH)]);
    await this.stop();
    const failures = [earliest, ...(await settled).map((each) => "reason" in each && each.reason)]
      .filter((each) => each instanceof RunnerFailure)
      .filter(({ facts }) => facts.incident !== STOPPED);
    const troubled = failures.find(({ facts }) => Object.values(facts.bridge).some(Boolean));
    const died = failures.find(({ facts }) => facts.incident.kind === "died");
    return earliest instanceof RunnerFailure
      ? (died ?? troubled ?? failures[0] ?? earliest)
      : earliest;
  }
}
