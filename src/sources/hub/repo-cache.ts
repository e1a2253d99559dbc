import { appendFile, mkdir, stat, utimes } from "node:fs/promises";
import { basename, join } from "node:path";
import { getRepoFolderName } from "@huggingface/hub";
import { z } from "zod";
import { ifPresent, namesIn, readText, writeAtomically } from "./files.js";
import { RepoFile } from "./metadata.js";
import { DEFAULT_BRANCH, isCommit, isSafePath, type RepoRef } from "./names.js";

const FOLDER_PREFIX = "models--";

/**
 * One repository's folder in the cache that all Hugging Face clients share. Our own records go in
 * its `.tpucheck` folder, which the others ignore, and so vanish if the user deletes the model.
 */
export class RepoCache {
  readonly folder: string;
  readonly records: string;
  readonly locks: string;
  private readonly ledger: string;

  constructor(
    cacheDir: string,
    readonly repo: string,
  ) {
    this.folder = join(cacheDir, getRepoFolderName({ type: "model", name: repo }));
    this.locks = join(cacheDir, ".locks", basename(this.folder));
    this.records = join(this.folder, ".tpucheck");
    this.ledger = join(this.records, "fetched");
  }

  static async all(cacheDir: string): Promise<RepoCache[]> {
    const names = (await namesIn(cacheDir)).filter((name) => name.startsWith(FOLDER_PREFIX));
    const repos = names.map((name) => name.slice(FOLDER_PREFIX.length).replace("--", "/"));
    return repos.map((repo) => new RepoCache(cacheDir, repo));
  }

  snapshot(commit: string): string {
    return join(this.folder, "snapshots", commit);
  }

  /** Notes a blob or link as ours, by its path within the folder. Nothing else is ever evicted. */
  async claim(path: string): Promise<void> {
    await mkdir(this.records, { recursive: true });
    await appendFile(this.ledger, `${encodeURI(path)}\n`);
  }

  async claimed(): Promise<string[]> {
    const lines = (await readText(this.ledger))?.split("\n").slice(0, -1) ?? [];
    return [...new Set(lines)].map(decodeURI).filter(isSafePath);
  }

  async markUsed(): Promise<void> {
    const now = new Date();
    await ifPresent(utimes(this.ledger, now, now));
  }

  async lastUsedMs(): Promise<number> {
    return (await ifPresent(stat(this.ledger)))?.mtimeMs ?? 0;
  }

  /** What the commit holds on the Hub, which tells a complete snapshot from a partial one. */
  async readListing(commit: string): Promise<RepoFile[] | undefined> {
    const text = await readText(this.listingPath(commit));
    try {
      return text === undefined ? undefined : z.array(RepoFile).parse(JSON.parse(text));
    } catch {
      return undefined;
    }
  }

  writeListing(commit: string, files: RepoFile[]): Promise<void> {
    return writeAtomically(this.listingPath(commit), JSON.stringify(files));
  }

  /** Records where a name and branch led, for when the Hub cannot be asked. */
  async remember(ref: RepoRef, commit: string): Promise<void> {
    if ((await this.recall(ref)) === commit) return;
    await writeAtomically(this.namePath(ref), commit);
    // Moving a branch that another client set could hide files that it relies on.
    if (!isCommit(ref.revision) && (await this.readBranch(ref)) === undefined) {
      await writeAtomically(this.branchPath(ref), commit);
    }
  }

  recall(ref: RepoRef): Promise<string | undefined> {
    return readCommit(this.namePath(ref));
  }

  /** In lower case: every name under which this repository has been fetched. */
  async rememberedNames(): Promise<string[]> {
    return (await namesIn(join(this.records, "names"))).map(decodeURIComponent);
  }

  readBranch(ref: RepoRef): Promise<string | undefined> {
    return readCommit(this.branchPath(ref));
  }

  private branchPath(ref: RepoRef): string {
    return join(this.folder, "refs", ref.revision ?? DEFAULT_BRANCH);
  }

  private namePath({ repo, revision = DEFAULT_BRANCH }: RepoRef): string {
    const name = encodeURIComponent(repo.toLowerCase());
    return join(this.records, "names", name, encodeURIComponent(revision));
  }

  private listingPath(commit: string): string {
    return join(this.records, "listings", `${commit}.json`);
  }
}

async function readCommit(path: string): Promise<string | undefined> {
  const text = (await readText(path))?.trim();
  return isCommit(text) ? text : undefined;
}
