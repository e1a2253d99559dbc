import { Redis } from "ioredis";
import { EnvironmentError, messageOf } from "../../protocol/errors.js";
import { redisAddress } from "./address.js";

/** Starts the name of every key that tpucheck writes. */
export const PREFIX = "tpucheck";

const SILENCE_MS = 2000;
const FAREWELL_MS = 3000;

/** A connection that retries for ever. Commands wait for it, so callers bring a deadline. */
export class Link {
  readonly redis: Redis;
  readonly address: string;
  private lastError = "no answer";

  constructor(
    url: string,
    private readonly log: (line: string) => void,
  ) {
    this.address = redisAddress(url);
    this.redis = new Redis(url, {
      maxRetriesPerRequest: null,
      retryStrategy: (tries) => Math.min(tries * 100, 2000),
      // Otherwise closing a connection that is down holds the process for two seconds.
      disconnectTimeout: 100,
    });
    this.redis.on("error", (error: NodeJS.ErrnoException) => {
      this.lastError = error.code ?? error.message;
    });
    this.redis.on("ready", () => {
      this.lastError = "no answer";
    });
  }

  get connected(): boolean {
    return this.redis.status === "ready";
  }

  /** The options that put a BullMQ queue or worker on this connection. */
  get bullmq(): { connection: Redis; prefix: string } {
    return { connection: this.redis, prefix: PREFIX };
  }

  /** Awaits a command, saying so when Redis is silent and giving up after `seconds`. */
  async within<T>(command: Promise<T>, signal: AbortSignal, seconds?: number): Promise<T> {
    let giveUp: (reason: unknown) => void = () => {};
    const abandoned = new Promise<never>((_, reject) => {
      giveUp = reject;
    });
    const onAbort = (): void => giveUp(signal.reason);
    const announce = (): void =>
      this.log(`Waiting for Redis at ${this.address} (${this.lastError}).`);
    const expire = (): void =>
      giveUp(
        new EnvironmentError(`No Redis at ${this.address} after ${seconds} s (${this.lastError}).`),
      );
    const timers = [setTimeout(announce, SILENCE_MS)];
    if (seconds !== undefined) timers.push(setTimeout(expire, seconds * 1000));
    signal.addEventListener("abort", onAbort);
    if (signal.aborted) onAbort();
    try {
      return await Promise.race([abandoned, command.catch((error) => this.refused(error))]);
    } finally {
      for (const timer of timers) clearTimeout(timer);
      signal.removeEventListener("abort", onAbort);
    }
  }

  /** Tidying up on the way out: worth a moment, never a hang or an error. */
  async briefly(task: () => Promise<unknown>): Promise<void> {
    await this.within(task(), AbortSignal.timeout(FAREWELL_MS)).catch(() => {});
  }

  close(): void {
    this.redis.disconnect();
  }

  private refused(error: unknown): never {
    if (error instanceof EnvironmentError) throw error;
    // No cause is attached: ioredis puts the failed command, password included, on its errors.
    throw new EnvironmentError(`Redis at ${this.address} answered: ${messageOf(error)}`);
  }
}
