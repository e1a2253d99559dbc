import { randomUUID } from "node:crypto";
import { readlinkSync } from "node:fs";
import { mkdir, rm, stat, utimes, writeFile } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ifPresent, ifWritable, namesIn } from "./files.js";

// Any number of processes may use a repository's cache, or one may evict from it. Each side first
// announces itself with a file and then looks for the other's, so at least one sees the other.

export type Release = () => Promise<void>;
type Purpose = "use" | "evict";

const HEARTBEAT_MS = 30_000;
const SILENCE_MEANS_DEAD_MS = 30 * 60_000;
const POLL_MS = 50;

/** Keeps eviction away from a repository until released, or until this process dies. */
export async function holdForUse(folder: string, signal?: AbortSignal): Promise<Release> {
  const release = await ifWritable(announce(folder, "use"));
  if (!release) return async () => {};
  while (!signal?.aborted && (await isHeld(folder, "evict"))) await sleep(POLL_MS);
  return release;
}

/** Resolves with undefined when the repository is in use. */
export async function holdForEviction(folder: string): Promise<Release | undefined> {
  const release = await announce(folder, "evict");
  if (!(await isHeld(folder, "use"))) return release;
  await release();
  return undefined;
}

async function announce(folder: string, purpose: Purpose): Promise<Release> {
  await mkdir(folder, { recursive: true });
  const path = join(folder, ["tpucheck", purpose, pidScope(), process.pid, randomUUID()].join("+"));
  await writeFile(path, "");
  const heartbeat = setInterval(() => {
    utimes(path, new Date(), new Date()).catch(() => {});
  }, HEARTBEAT_MS).unref();
  return async () => {
    clearInterval(heartbeat);
    await rm(path, { force: true });
  };
}

async function isHeld(folder: string, purpose: Purpose): Promise<boolean> {
  for (const name of await namesIn(folder)) {
    if (!name.startsWith(`tpucheck+${purpose}+`)) continue;
    const [, , scope, pid] = name.split("+");
    const path = join(folder, name);
    if (scope === pidScope() ? isRunning(Number(pid)) : await hasHeartbeat(path)) return true;
    await rm(path, { force: true });
  }
  return false;
}

/** A process id means something only on one host, and in one container. */
function pidScope(): string {
  return encodeURIComponent(`${hostname()}-${readlinkSync("/proc/self/ns/pid")}`);
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}

async function hasHeartbeat(path: string): Promise<boolean> {
  const info = await ifPresent(stat(path));
  return info !== undefined && Date.now() - info.mtimeMs < SILENCE_MEANS_DEAD_MS;
}
