import type { Redis } from "ioredis";
import type { Conditions } from "../../protocol/conditions.js";
import { fingerprint } from "../compatibility.js";
import type { BackendChoice } from "../work-queue.js";
import { PREFIX } from "./link.js";
import { parseMessage, WorkerRecord } from "./messages.js";

const MEMBERS = `${PREFIX}:workers`;

function recordKey(id: string): string {
  return `${PREFIX}:worker:${id}`;
}

/** A worker that stops announcing itself drops off the roster after `ttlMs`. */
export async function announce(
  redis: Redis,
  id: string,
  record: WorkerRecord,
  ttlMs: number,
): Promise<void> {
  await Promise.all([
    redis.set(recordKey(id), JSON.stringify(record), "PX", ttlMs),
    redis.sadd(MEMBERS, id),
  ]);
}

export async function withdraw(redis: Redis, id: string): Promise<void> {
  await Promise.all([redis.del(recordKey(id)), redis.srem(MEMBERS, id)]);
}

export async function listWorkers(redis: Redis): Promise<WorkerRecord[]> {
  const ids = await redis.smembers(MEMBERS);
  if (ids.length === 0) return [];
  const records = await redis.mget(ids.map(recordKey));
  const gone = ids.filter((_, index) => records[index] === null);
  if (gone.length > 0) await redis.srem(MEMBERS, gone);
  return records
    .flatMap((json) => parseMessage(WorkerRecord, json) ?? [])
    .sort((a, b) => a.name.localeCompare(b.name));
}

/** `auto` prefers a TPU. Among differing versions, the group with the most slots wins. */
export function chooseConditions(
  workers: readonly WorkerRecord[],
  choice: BackendChoice,
): Conditions | undefined {
  const hasTpu = workers.some(({ conditions }) => conditions.backend === "tpu");
  const automatic = hasTpu ? "tpu" : "cpu";
  const backend = choice === "auto" ? automatic : choice;
  const groups = new Map<string, { conditions: Conditions; slots: number }>();
  for (const { conditions, concurrency } of workers) {
    if (conditions.backend !== backend) continue;
    const group = groups.get(fingerprint(conditions)) ?? { conditions, slots: 0 };
    group.slots += concurrency;
    groups.set(fingerprint(conditions), group);
  }
  return [...groups.values()].sort((a, b) => b.slots - a.slots)[0]?.conditions;
}
