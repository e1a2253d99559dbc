import { randomUUID } from "node:crypto";
import { copyFile, mkdir, readdir, readFile, rename, rm, stat, utimes } from "node:fs/promises";
import { dirname, join } from "node:path";
import writeFileAtomic from "write-file-atomic";
import { z } from "zod";
import { hashFile, hashText } from "../lib/hash.js";

const MANIFEST = "manifest.json";
/** Copying and checking more than this costs as much as computing it again. */
const LARGEST_ENTRY_BYTES = 1024 ** 3;
const BUDGET_BYTES = 10 * 1024 ** 3;

const Manifest = z.object({ value: z.unknown(), files: z.record(z.string(), z.string()) });

export type CacheKind =
  "backends" | "probes" | "references" | "results" | "slices" | "tpu-compiles";

/** Ignores the order of keys, which changes when a schema parses a stored value. */
export function digest(value: unknown): string {
  return hashText(JSON.stringify(value, withSortedKeys));
}

function withSortedKeys(_name: string, value: unknown): unknown {
  if (value === null || typeof value !== "object" || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}

/** Work already done, under the hash of all that it depended on. Nothing here ever throws. */
export class ContentCache {
  constructor(readonly root: string) {}

  /** A damaged entry is a miss. */
  async get<T>(
    kind: CacheKind,
    key: unknown,
    schema: z.ZodType<T>,
  ): Promise<{ value: T; folder: string } | undefined> {
    const folder = join(this.root, kind, digest(key));
    try {
      const [seal, body = ""] = (await readFile(join(folder, MANIFEST), "utf8")).split("\n");
      if (seal !== digest(body)) return undefined;
      const { value, files } = Manifest.parse(JSON.parse(body));
      for (const [name, sha256] of Object.entries(files)) {
        if ((await hashFile(join(folder, name))) !== sha256) return undefined;
      }
      await utimes(folder, new Date(), new Date());
      return { value: schema.parse(value), folder };
    } catch {
      return undefined;
    }
  }

  /** `sources` maps each file's name in the entry to its present path. */
  async put(
    kind: CacheKind,
    key: unknown,
    value: unknown,
    sources: Record<string, string> = {},
  ): Promise<void> {
    const draft = join(this.root, kind, `draft-${randomUUID()}`);
    try {
      const sizes = await Promise.all(Object.values(sources).map(sizeOf));
      if (sizes.reduce((a, b) => a + b, 0) > LARGEST_ENTRY_BYTES) return;
      await mkdir(draft, { recursive: true });
      const files: Record<string, string> = {};
      for (const [name, path] of Object.entries(sources)) {
        await copyFile(path, join(draft, name));
        files[name] = await hashFile(path);
      }
      const body = JSON.stringify({ value, files });
      await writeFileAtomic(join(draft, MANIFEST), `${digest(body)}\n${body}`);
      const folder = join(dirname(draft), digest(key));
      await rm(folder, { recursive: true, force: true });
      await rename(draft, folder);
    } catch {
      await rm(draft, { recursive: true, force: true }).catch(() => {});
    }
  }

  /** Drops the least recently used entries of every kind, compiled programs included. */
  async trim(budgetBytes = BUDGET_BYTES): Promise<void> {
    const entries: { path: string; usedMs: number; bytes: number }[] = [];
    for (const kind of await children(this.root)) {
      const paths = await children(kind);
      const measured = paths.map(async (path) => {
        const [{ mtimeMs }, bytes] = await Promise.all([stat(path), sizeOf(path)]);
        entries.push({ path, usedMs: mtimeMs, bytes });
      });
      await Promise.allSettled(measured);
    }
    let keptBytes = 0;
    for (const { path, bytes } of entries.sort((a, b) => b.usedMs - a.usedMs)) {
      keptBytes += bytes;
      if (keptBytes > budgetBytes) await rm(path, { recursive: true, force: true }).catch(() => {});
    }
  }
}

async function children(folder: string): Promise<string[]> {
  return (await readdir(folder).catch(() => [])).map((name) => join(folder, name));
}

async function sizeOf(path: string): Promise<number> {
  const status = await stat(path);
  if (!status.isDirectory()) return status.size;
  const sizes = await Promise.all((await children(path)).map(sizeOf));
  return sizes.reduce((a, b) => a + b, 0);
}
