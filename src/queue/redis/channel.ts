import { randomBytes } from "node:crypto";
import type { Redis } from "ioredis";
import { PREFIX } from "./link.js";
import { parseMessage, RunEvent } from "./messages.js";

export const CHUNK_BYTES = 1024 * 1024;

/** With this many chunks waiting for a coordinator, workers start no more of its jobs. */
export const BACKLOG_CHUNKS = 256;

const EVENTS_PER_READ = 100;

// Every write by a worker checks first that the channel is open, so a closed one stays empty.
const WHILE_OPEN = "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end";
const POST = `${WHILE_OPEN}
  redis.call('XADD', KEYS[2], '*', 'event', ARGV[2])
  if ARGV[3] ~= '' then redis.call('SADD', KEYS[3], ARGV[3]) end`;
const PUT_CHUNK = `${WHILE_OPEN}
  redis.call('HSET', KEYS[2], ARGV[2], ARGV[3])`;

export interface Received {
  id: string;
  /** Absent when it was malformed. */
  event?: RunEvent;
}

function pointerKey(runId: string): string {
  return `${PREFIX}:run:${runId}`;
}

/**
 * A run's way back from its workers. It outlives a coordinator that dies, and holds the results
 * until one returns. A cancelled run that is resumed gets a new channel, and so new job ids.
 */
export class Channel {
  constructor(
    private readonly redis: Redis,
    readonly runId: string,
    readonly id: string,
  ) {}

  static async open(redis: Redis, runId: string): Promise<Channel> {
    const fresh = `${runId}-${randomBytes(4).toString("hex")}`;
    await redis.set(pointerKey(runId), fresh, "NX");
    return new Channel(redis, runId, (await redis.get(pointerKey(runId))) ?? fresh);
  }

  async isOpen(): Promise<boolean> {
    return (await this.redis.get(pointerKey(this.runId))) === this.id;
  }

  async close(): Promise<void> {
    const parts = ["events", "answered", "chunks", "stored"] as const;
    await this.redis.unlink(pointerKey(this.runId), ...parts.map((part) => this.key(part)));
  }

  /** Whether a worker should start on a task that it was handed. */
  async admission(taskId: string): Promise<"start" | "drop" | "postpone"> {
    const [open, answered, chunks, events] = await Promise.all([
      this.isOpen(),
      this.redis.sismember(this.key("answered"), taskId),
      this.redis.hlen(this.key("chunks")),
      this.redis.xlen(this.key("events")),
    ]);
    if (!open || answered) return "drop";
    return chunks >= BACKLOG_CHUNKS && events > 0 ? "postpone" : "start";
  }

  /** Naming the task that the event answers keeps a second delivery from doing it again. */
  async post(event: RunEvent, answeredTask = ""): Promise<void> {
    const keys = [pointerKey(this.runId), this.key("events"), this.key("answered")];
    await this.redis.eval(POST, 3, ...keys, this.id, JSON.stringify(event), answeredTask);
  }

  /** The oldest events. They stay in Redis until they are acknowledged. */
  async receive(blockMs: number): Promise<Received[]> {
    const events = this.key("events");
    await this.redis.xread("COUNT", 1, "BLOCK", blockMs, "STREAMS", events, "0");
    const entries = await this.redis.xrange(events, "-", "+", "COUNT", EVENTS_PER_READ);
    return entries.map(([id, fields]) => ({ id, event: parseMessage(RunEvent, fields[1]) }));
  }

  async acknowledge(received: readonly Received[]): Promise<void> {
    await this.redis.xdel(this.key("events"), ...received.map(({ id }) => id));
  }

  async hasArtifact(sha256: string): Promise<boolean> {
    return (await this.redis.sismember(this.key("stored"), sha256)) === 1;
  }

  async putChunk(sha256: string, index: number, chunk: Buffer): Promise<void> {
    const keys = [pointerKey(this.runId), this.key("chunks")];
    await this.redis.eval(PUT_CHUNK, 2, ...keys, this.id, `${sha256}:${index}`, chunk);
  }

  getChunk(sha256: string, index: number): Promise<Buffer | null> {
    return this.redis.hgetBuffer(this.key("chunks"), `${sha256}:${index}`);
  }

  async dropChunks(sha256: string, chunks: number, stored: boolean): Promise<void> {
    for (let index = 0; index < chunks; index += 1) {
      await this.redis.hdel(this.key("chunks"), `${sha256}:${index}`);
    }
    // Only a saving, so a Redis that is full must not hold up the reading that empties it.
    if (stored) await this.redis.sadd(this.key("stored"), sha256).catch(() => {});
  }

  private key(part: "events" | "answered" | "chunks" | "stored"): string {
    return `${PREFIX}:channel:${this.id}:${part}`;
  }
}
