import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { EnvironmentError } from "../protocol/errors.js";
import type { Fork, Reply, Requests } from "../protocol/runner.js";
import type { ForkServer } from "./fork-server.js";
import { type RequestOptions, Runner } from "./runner.js";

export interface GroupOptions {
  role: Fork["role"];
  ranks?: number;
  log?: string;
  reusePrograms?: boolean;
}

/** One runner for each rank, with one life. Rank 0 claims the chips and the machine for all. */
export class RunnerGroup {
  private constructor(private readonly runners: Runner[]) {}

  static async start(
    server: ForkServer,
    { role, ranks = 1, log, reusePrograms = false }: GroupOptions,
    signal: AbortSignal,
  ): Promise<RunnerGroup> {
    const { backend, chips } = await server.ready;
    if (backend === "tpu" && ranks > chips)
      throw new EnvironmentError(`${ranks} ranks need as many chips, and there are ${chips}.`);
    const stem = join(server.folder, randomUUID());
    const shared = { role, ranks, reusePrograms, log: log ?? `${stem}.log`, chipsFile: stem };
    const start = (_: unknown, rank: number): Promise<Runner> =>
      Runner.start(server, { ...shared, rank }, signal);
    return new RunnerGroup(await Promise.all(Array.from({ length: ranks }, start)));
  }

  get alive(): boolean {
    return this.runners.every((runner) => runner.alive);
  }

  /** Rank 0's reply, once all have one. Rejects with the first failure, or an abort's reason. */
  async request<Type extends keyof Requests>(
    type: Type,
    body: Requests[Type],
    options: RequestOptions,
  ): Promise<Reply<Type>> {
    const [leader, ...others] = this.runners as [Runner, ...Runner[]];
    let onStarted = (): void => {};
    const started = new Promise<void>((resolve) => {
      onStarted = resolve;
    });
    try {
      const [reply] = await Promise.all([
        leader.request(type, body, { ...options, onStarted }),
        ...others.map((runner) => started.then(() => runner.request(type, body, options))),
      ]);
      return reply;
    } catch (error) {
      // The other ranks may be waiting for the one that failed.
      if (others.length > 0) await this.stop();
      throw error;
    }
  }

  /** For a group that has one thing to do. */
  requestAndStop: RunnerGroup["request"] = (...request) =>
    this.request(...request).finally(() => this.stop());

  async stop(): Promise<void> {
    await Promise.all(this.runners.map((runner) => runner.stop()));
  }
}
