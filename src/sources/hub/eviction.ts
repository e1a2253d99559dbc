import { lstat, readdir, realpath, rm, rmdir } from "node:fs/promises";
import { basename, join } from "node:path";
import { ifPresent, namesIn, readText, sizesUnder } from "./files.js";
import { holdForEviction } from "./leases.js";
import { RepoCache } from "./repo-cache.js";

export const DEFAULT_CACHE_BYTES = 50e9;

/** Deletes our own downloads, least recently used first, until they fit or all are in use. */
export async function evictDownTo(cacheDir: string, budgetBytes: number): Promise<void> {
  const usage = [];
  for (const cache of await RepoCache.all(cacheDir)) {
    const bytes = await bytesFetched(cache);
    if (bytes > 0) usage.push({ cache, bytes, usedMs: await cache.lastUsedMs() });
  }
  let total = usage.reduce((sum, { bytes }) => sum + bytes, 0);
  for (const { cache, bytes } of usage.sort((a, b) => a.usedMs - b.usedMs)) {
    if (total <= budgetBytes) return;
    const release = await holdForEviction(cache.locks);
    if (!release) continue;
    await evict(cache).finally(release);
    total -= bytes;
  }
}

async function bytesFetched(cache: RepoCache): Promise<number> {
  let bytes = 0;
  for (const path of (await cache.claimed()).filter(isBlob)) {
    bytes += (await ifPresent(lstat(join(cache.folder, path))))?.size ?? 0;
  }
  // What killed downloads left behind counts too, or it would never be cleared.
  for (const size of (await sizesUnder(join(cache.records, "partial"), 1)).values()) bytes += size;
  return bytes;
}

async function evict(cache: RepoCache): Promise<void> {
  const claimed = await cache.claimed();
  const remove = (path: string): Promise<void> => rm(join(cache.folder, path), { force: true });
  for (const link of claimed.filter((path) => !isBlob(path))) await remove(link);
  // Another client may have linked its own snapshot to a blob of ours since.
  const shared = await linkedBlobs(cache);
  for (const blob of claimed.filter(isBlob)) {
    if (!shared.has(basename(blob))) await remove(blob);
  }
  await rm(cache.records, { recursive: true, force: true });
  await removeEmptyFolders(join(cache.folder, "snapshots"));
  await removeDanglingBranches(cache);
  await removeEmptyFolders(cache.folder);
}

function isBlob(path: string): boolean {
  return path.startsWith("blobs/");
}

async function linkedBlobs(cache: RepoCache): Promise<Set<string>> {
  const snapshots = join(cache.folder, "snapshots");
  const blobs = new Set<string>();
  for (const path of (await ifPresent(readdir(snapshots, { recursive: true }))) ?? []) {
    const target = await ifPresent(realpath(join(snapshots, path)));
    if (target) blobs.add(basename(target));
  }
  return blobs;
}

/** Python's cache scan calls a repository corrupt if a branch names a missing snapshot. */
async function removeDanglingBranches(cache: RepoCache): Promise<void> {
  const refs = join(cache.folder, "refs");
  const commits = await namesIn(join(cache.folder, "snapshots"));
  for (const branch of (await sizesUnder(refs, Number.POSITIVE_INFINITY)).keys()) {
    const commit = (await readText(join(refs, branch)))?.trim() ?? "";
    if (!commits.includes(commit)) await rm(join(refs, branch), { force: true });
  }
}

async function removeEmptyFolders(folder: string): Promise<void> {
  for (const entry of (await ifPresent(readdir(folder, { withFileTypes: true }))) ?? []) {
    if (entry.isDirectory()) await removeEmptyFolders(join(folder, entry.name));
  }
  // rmdir refuses a folder that holds anything, which is the test that is wanted.
  await rmdir(folder).catch(() => {});
}
