import { createHash } from "node:crypto";
import { createReadStream, readdirSync, readFileSync, type Stats, statSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import writeFileAtomic from "write-file-atomic";
import { digestOf, readIfPresent } from "./bootstrap/base.js";
import { cacheHome } from "./paths.js";

const IGNORED = new Set(["__pycache__", ".git"]);
const STREAM_BYTES = 1 << 20;
/** File times are coarse: a file changed this recently could change again and keep its time. */
const SETTLING_MS = 2000;

interface Entry {
  path: string;
  /** Relative, so that a copy elsewhere hashes alike. */
  name: string;
  stats: Stats;
}

/** Follows symbolic links, of which editable and Bazel installs are made. */
function collect(path: string, name: string, ancestors: string[], found: Entry[]): void {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (stats?.isFile()) found.push({ path, name, stats });
  if (!stats?.isDirectory()) return;
  const identity = `${stats.dev}:${stats.ino}`;
  if (ancestors.includes(identity)) return;
  const lineage = [...ancestors, identity];
  for (const child of readdirSync(path).sort()) {
    if (!IGNORED.has(child)) collect(`${path}/${child}`, `${name}/${child}`, lineage, found);
  }
}

async function hashEntries(entries: Entry[]): Promise<string> {
  const hash = createHash("sha256");
  for (const { path, name, stats } of entries) {
    hash.update(`${name}\0${stats.size}\0`);
    if (stats.size < STREAM_BYTES) hash.update(readFileSync(path));
    else
      for await (const chunk of createReadStream(path, { highWaterMark: STREAM_BYTES }))
        hash.update(chunk);
  }
  return hash.digest("hex");
}

async function remember(file: string, text: string): Promise<void> {
  try {
    await mkdir(dirname(file), { recursive: true });
    await writeFileAtomic(file, text);
  } catch {
    // A read-only cache costs time, not correctness.
  }
}

/** Changes when any file in these folders does. It reads none, so it holds on this machine only. */
export function changeStamp(roots: readonly string[]): string {
  const entries: Entry[] = [];
  for (const root of roots) collect(root, root, [], entries);
  return stampOf(entries);
}

function stampOf(entries: Entry[]): string {
  return digestOf(
    entries.map(({ name, stats }) => `${name} ${stats.ino} ${stats.size} ${stats.ctimeMs}`),
  );
}

/**
 * SHA-256 of the names and contents of these files and folders; absent ones add nothing. Gigabytes
 * are read again only when a file's inode, size or change time differs, which no edit can avoid.
 */
export async function contentHash(roots: readonly string[]): Promise<string> {
  const entries: Entry[] = [];
  const settledBefore = Date.now() - SETTLING_MS;
  for (const root of roots) collect(root, basename(root), [], entries);
  const fingerprint = stampOf(entries);
  const memo = join(cacheHome(), "hashes", digestOf(roots));
  const remembered = readIfPresent(memo)?.match(`^${fingerprint} ([0-9a-f]{64})$`)?.[1];
  if (remembered) return remembered;
  const sha256 = await hashEntries(entries);
  if (entries.every(({ stats }) => stats.ctimeMs < settledBefore)) {
    await remember(memo, `${fingerprint} ${sha256}`);
  }
  return sha256;
}
