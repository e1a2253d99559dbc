import { setTimeout as sleep } from "node:timers/promises";
import type { Conditions } from "../../protocol/conditions.js";
import { EnvironmentError } from "../../protocol/errors.js";
import type { BackendChoice, RunSink, WorkQueue } from "../work-queue.js";
import { Dispatch, POLL_MS } from "./dispatch.js";
import { Link } from "./link.js";
import { chooseConditions, listWorkers } from "./roster.js";

export interface RedisQueueOptions {
  url: string;
  /** How long to go without Redis, or without a worker, before giving up. */
  waitSeconds: number;
  log(line: string): void;
}

/** The coordinator's side of BullMQ. It serves one run at a time. */
export class RedisQueue implements WorkQueue {
  private readonly link: Link;

  constructor(private readonly options: RedisQueueOptions) {
    this.link = new Link(options.url, options.log);
  }

  async offer(backend: BackendChoice, signal: AbortSignal): Promise<Conditions> {
    const { link } = this;
    const { waitSeconds, log } = this.options;
    const wanted = `${backend === "auto" ? "" : `${backend} `}worker on ${link.address}`;
    await link.requireUsable(signal, waitSeconds);
    let deadline: number | undefined;
    for (;;) {
      const workers = await link.within(() => listWorkers(link.redis), signal, waitSeconds);
      const conditions = chooseConditions(workers, backend);
      if (conditions) return conditions;
      if (deadline === undefined)
        log(`Waiting for a ${wanted}; start one with \`tpucheck worker\`.`);
      deadline ??= Date.now() + waitSeconds * 1000;
      if (Date.now() >= deadline)
        throw new EnvironmentError(`No ${wanted} after ${waitSeconds} s.`);
      await sleep(POLL_MS);
    }
  }

  async execute(sink: RunSink, signal: AbortSignal): Promise<void> {
    await this.link.requireUsable(signal, this.options.waitSeconds);
    return new Dispatch(this.link, sink, signal, this.options).run();
  }

  async close(): Promise<void> {
    this.link.close();
  }
}
