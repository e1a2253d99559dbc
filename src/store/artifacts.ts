import { createHash, randomUUID } from "node:crypto";
import { createReadStream, existsSync, utimesSync } from "node:fs";
import { mkdir, open, readdir, rename, rm, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { EnvironmentError, messageOf } from "../protocol/errors.js";
import { Sha256 } from "../protocol/vocabulary.js";

export interface SavedArtifact {
  sha256: string;
  bytes: number;
}

/** Files named by the SHA-256 of their content. A file is either whole or absent. */
export class Artifacts {
  constructor(private readonly root: string) {}

  path(sha256: string): string {
    if (!Sha256.safeParse(sha256).success) {
      throw new Error(`${JSON.stringify(sha256)} is not a SHA-256 digest.`);
    }
    return join(this.root, sha256.slice(0, 2), sha256);
  }

  /** False for an artifact that was pruned. */
  has(sha256: string): boolean {
    return existsSync(this.path(sha256));
  }

  /** Like `has`, and shields the artifact from a prune until a result names it. */
  renew(sha256: string): boolean {
    if (!this.has(sha256)) return false;
    const now = new Date();
    utimesSync(this.path(sha256), now, now);
    return true;
  }

  addFile(path: string): Promise<SavedArtifact> {
    return this.add(readLazily(path));
  }

  async add(chunks: AsyncIterable<Uint8Array> | Iterable<Uint8Array>): Promise<SavedArtifact> {
    const temporary = join(this.root, "incoming", randomUUID());
    try {
      await mkdir(dirname(temporary), { recursive: true });
      const saved = await writeHashed(temporary, chunks);
      const destination = this.path(saved.sha256);
      await mkdir(dirname(destination), { recursive: true });
      // Replacing an equal file renews its age, which shields it from a concurrent prune.
      await rename(temporary, destination);
      return saved;
    } catch (error) {
      await rm(temporary, { force: true }).catch(() => {});
      throw new EnvironmentError(`Cannot keep an artifact in ${this.root}: ${messageOf(error)}`, {
        cause: error,
      });
    }
  }

  /** Removes files last written before `cutoff`, unless kept. Returns how many went. */
  async prune(cutoff: Date, keep: ReadonlySet<string>): Promise<number> {
    if (!existsSync(this.root)) return 0;
    let removed = 0;
    for (const folder of await readdir(this.root, { withFileTypes: true })) {
      if (!folder.isDirectory() || !/^([0-9a-f]{2}|incoming)$/.test(folder.name)) continue;
      for (const name of await readdir(join(this.root, folder.name))) {
        const path = join(this.root, folder.name, name);
        const info = keep.has(name) ? undefined : await stat(path).catch(() => undefined);
        if (!info || info.mtime >= cutoff) continue;
        await rm(path, { force: true });
        removed += 1;
      }
    }
    return removed;
  }
}

/** Opens the file on the first read, when someone is there to catch a failure. */
async function* readLazily(path: string): AsyncIterable<Uint8Array> {
  yield* createReadStream(path);
}

async function writeHashed(
  path: string,
  chunks: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
): Promise<SavedArtifact> {
  const hash = createHash("sha256");
  let bytes = 0;
  const file = await open(path, "wx");
  try {
    for await (const chunk of chunks) {
      hash.update(chunk);
      bytes += chunk.length;
      await file.appendFile(chunk);
    }
    await file.sync();
  } finally {
    await file.close();
  }
  return { sha256: hash.digest("hex"), bytes };
}
