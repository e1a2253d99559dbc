import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { EnvironmentError, messageOf } from "../../protocol/errors.js";
import { redisAddress } from "./address.js";

/** Starts the name of every key that tpucheck writes. */
export const PREFIX = "tpucheck";

const SILENCE_MS = 2000;
const FAREWELL_MS = 3000;
const RETRY_MS = 250;
/** Refusals that pass: Redis is full, cannot save, is loading or busy, or is being failed over. */
const PASSING = /\b(OOM command|MISCONF|LOADING|BUSY Redis|READONLY|NOREPLICAS|MASTERDOWN)\b/;

/** A connection that retries for ever. Commands wait for it, so callers bring a deadline. */
export class Link {
  readonly redis: Redis;
  readonly address: string;
  private lastError = "no answer";
  private readonly closing = new AbortController();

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

  /** A wrong password, or a cluster, ends a command here, and an absent Redis is waited for. */
  async requireUsable(signal: AbortSignal, seconds?: number): Promise<void> {
    const info = await this.within(() => this.redis.info("cluster"), signal, seconds);
    if (!info.includes("cluster_enabled:1")) return;
    throw new EnvironmentError(`Redis at ${this.address} is a cluster; tpucheck needs one server.`);
  }

  /**
   * Sends a command until Redis takes it, so it must be safe to repeat. Says so when Redis is
   * silent or refuses, and gives up after `seconds`.
   */
  async within<T>(command: () => Promise<T>, signal: AbortSignal, seconds?: number): Promise<T> {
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
    const ended = new AbortController();
    try {
      return await Promise.race([abandoned, this.insist(command, ended.signal)]);
    } finally {
      ended.abort();
      for (const timer of timers) clearTimeout(timer);
      signal.removeEventListener("abort", onAbort);
    }
  }

  /** Tidying up on the way out: worth a moment, never a hang or an error. */
  async briefly(task: () => Promise<unknown>): Promise<void> {
    await this.within(task, AbortSignal.timeout(FAREWELL_MS)).catch(() => {});
  }

  /** For news that matters even after its job has gone. */
  eventually(task: () => Promise<unknown>): void {
    this.within(task, this.closing.signal).catch(() => {});
  }

  close(): void {
    this.closing.abort();
    this.redis.disconnect();
  }

  private async insist<T>(command: () => Promise<T>, signal: AbortSignal): Promise<T> {
    for (;;) {
      try {
        return await command();
      } catch (error) {
        const [, refusal] = PASSING.exec(messageOf(error)) ?? [];
        if (!refusal) this.refused(error);
        this.lastError = refusal === "OOM command" ? "it is at its maxmemory" : refusal;
      }
      await sleep(RETRY_MS, undefined, { signal });
    }
  }

  private refused(error: unknown): never {
    if (error instanceof EnvironmentError) throw error;
    // No cause is attached: ioredis puts the failed command, password included, on its errors.
    throw new EnvironmentError(`Redis at ${this.address} answered: ${messageOf(error)}`);
  }
}
