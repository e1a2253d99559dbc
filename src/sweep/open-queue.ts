import { resolve } from "node:path";
import type { Checker } from "../protocol/checker.js";
import { UsageError } from "../protocol/errors.js";
import { Pool } from "../queue/pool.js";
import { redisAddress } from "../queue/redis/address.js";
import type { BackendChoice, WorkQueue } from "../queue/work-queue.js";
import { DEFAULT_DATA, DEFAULT_WAIT_SECONDS, type RunOptions } from "./options.js";

type Log = (line: string) => void;

export function requireUsableQueue(options: RunOptions): void {
  if (options.redis === undefined) return;
  redisAddress(options.redis);
  if (options.python !== undefined || options.with?.length) {
    throw new UsageError("With --redis the workers run the models: give them --python and --with.");
  }
}

export async function openLocalChecker(
  backend: BackendChoice,
  options: Pick<RunOptions, "data" | "python" | "with" | "jobs">,
  log: Log,
  reuse = false,
): Promise<Checker> {
  const { openChecker } = await import("../checks/checker.js");
  return openChecker({
    backend,
    dataDir: resolve(options.data ?? DEFAULT_DATA),
    python: options.python,
    with: options.with,
    concurrency: options.jobs,
    reuse,
    log,
  });
}

export function mayReuse({ fresh, rerun }: RunOptions): boolean {
  return !fresh && !rerun;
}

/**
 * Each side loads only when it is used: a coordinator needs no Python, a local run no BullMQ.
 * `proveAnew` runs the canary and the probes again, whatever the run may reuse.
 */
export async function openQueue(
  options: RunOptions,
  log: Log,
  proveAnew: boolean,
): Promise<WorkQueue> {
  if (options.redis === undefined) {
    const reuse = !proveAnew && mayReuse(options);
    return new Pool((backend) => openLocalChecker(backend, options, log, reuse));
  }
  const { RedisQueue } = await import("../queue/redis/redis-queue.js");
  const waitSeconds = options.wait ?? DEFAULT_WAIT_SECONDS;
  return new RedisQueue({ url: options.redis, waitSeconds, log });
}
