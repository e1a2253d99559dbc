import { mkdir, readdir, readFile, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import writeFileAtomic from "write-file-atomic";

/** Resolves with undefined where the file or folder does not exist. */
export function ifPresent<T>(operation: Promise<T>): Promise<T | undefined> {
  return tolerating(["ENOENT", "ENOTDIR"], operation);
}

/** For bookkeeping: a read-only cache can still serve the snapshots that it has. */
export function ifWritable<T>(operation: Promise<T>): Promise<T | undefined> {
  return tolerating(["EROFS", "EACCES", "EPERM"], operation);
}

async function tolerating<T>(codes: string[], operation: Promise<T>): Promise<T | undefined> {
  try {
    return await operation;
  } catch (error) {
    if (codes.includes((error as NodeJS.ErrnoException).code ?? "")) return undefined;
    throw error;
  }
}

export function readText(path: string): Promise<string | undefined> {
  return ifPresent(readFile(path, "utf8"));
}

export async function namesIn(folder: string): Promise<string[]> {
  return (await ifPresent(readdir(folder))) ?? [];
}

export async function writeAtomically(path: string, text: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  await writeFileAtomic(path, text, { fsync: false });
}

/** Sizes by relative path, through links, leaving out hidden entries and broken links. */
export async function sizesUnder(root: string, maxDepth: number): Promise<Map<string, number>> {
  const sizes = new Map<string, number>();
  const visit = async (folder: string, depth: number): Promise<void> => {
    for (const name of await namesIn(join(root, folder))) {
      if (name.startsWith(".")) continue;
      const path = join(folder, name);
      const info = await ifPresent(stat(join(root, path)));
      if (info?.isFile()) sizes.set(path, info.size);
      else if (info?.isDirectory() && depth < maxDepth) await visit(path, depth + 1);
    }
  };
  await visit("", 1);
  return sizes;
}
