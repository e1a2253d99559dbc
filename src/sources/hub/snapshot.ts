import { randomUUID } from "node:crypto";
import { mkdir, readFile, rename, rm, stat, symlink } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import pLimit from "p-limit";
import type { HubClient } from "./client.js";
import { downloadStart, downloadVerified, fileUrl, streamBytes } from "./download.js";
import { ifPresent, sizesUnder } from "./files.js";
import { GATED, HubError, isHubError } from "./hub-error.js";
import { describeRepo, listRepoFiles, type RepoFile } from "./metadata.js";
import { FolderFiles, MAX_FOLDER_DEPTH, type ModelFiles } from "./model-files.js";
import type { RepoCache } from "./repo-cache.js";

const PARALLEL_DOWNLOADS = 4;

/** One commit of a Hub model, whose files come into the cache as they are asked for. */
export class Snapshot implements ModelFiles {
  readonly sizes: ReadonlyMap<string, number>;
  readonly folder: string;
  private readonly files: ReadonlyMap<string, RepoFile>;

  private constructor(
    private readonly client: HubClient,
    private readonly cache: RepoCache,
    readonly commit: string,
    listing: RepoFile[],
    /** `disk`: the Hub is out of reach, and only the files that another client left are known. */
    readonly listedBy: "hub" | "record" | "disk",
  ) {
    this.folder = cache.snapshot(commit);
    this.files = new Map(listing.map((file) => [file.path, file]));
    this.sizes = new Map(listing.map((file) => [file.path, file.size]));
  }

  static async open(client: HubClient, cache: RepoCache, commit: string): Promise<Snapshot> {
    const recorded = await cache.readListing(commit);
    if (recorded) return new Snapshot(client, cache, commit, recorded, "record");
    try {
      const listing = await listRepoFiles(client, cache.repo, commit);
      return new Snapshot(client, cache, commit, listing, "hub");
    } catch (error) {
      const sizes = await sizesUnder(cache.snapshot(commit), MAX_FOLDER_DEPTH);
      if (!isHubError(error, "unreachable", "bad-reply") || sizes.size === 0) throw error;
      const listing = [...sizes].map(([path, size]) => ({ path, size }));
      return new Snapshot(client, cache, commit, listing, "disk");
    }
  }

  async read(path: string): Promise<Buffer> {
    await this.fetch([path]);
    return readFile(join(this.folder, path));
  }

  async readStart(path: string, bytes: number): Promise<Buffer> {
    const file = this.file(path);
    if (await this.has(file)) return (await FolderFiles.open(this.folder)).readStart(path, bytes);
    return downloadStart(this.client, this.url(file), file, bytes).catch((error) =>
      this.explain(error, file),
    );
  }

  async *readRange(path: string, start: number, end: number): AsyncIterable<Uint8Array> {
    const file = this.file(path);
    if (await this.has(file))
      yield* (await FolderFiles.open(this.folder)).readRange(path, start, end);
    else yield* streamBytes(this.client, this.url(file), file, end, start);
  }

  async missingBytes(paths: string[]): Promise<number> {
    return (await this.missing(paths)).reduce((sum, file) => sum + file.size, 0);
  }

  async fetch(paths: string[]): Promise<void> {
    const failures: unknown[] = [];
    // Every download ends before a failure is thrown, so that none outlives the caller's lease.
    await pLimit(PARALLEL_DOWNLOADS).map(await this.missing(paths), async (file) => {
      if (failures.length === 0) await this.fetchFile(file).catch((error) => failures.push(error));
    });
    if (failures.length > 0) throw failures[0];
  }

  private async missing(paths: string[]): Promise<RepoFile[]> {
    const files = paths.map((path) => this.file(path));
    const present = await Promise.all(files.map((file) => this.has(file)));
    return files.filter((_, index) => !present[index]);
  }

  private has(file: RepoFile): Promise<boolean> {
    return hasSize(join(this.folder, file.path), file.size);
  }

  private async fetchFile(file: RepoFile): Promise<void> {
    // Each writer has its own temporary name and ends with a rename, so that several can race.
    const temporary = join(this.cache.records, "partial", randomUUID());
    await mkdir(dirname(temporary), { recursive: true });
    try {
      const blob = await this.ensureBlob(file, temporary);
      const link = join(this.folder, file.path);
      await symlink(relative(dirname(link), blob), temporary);
      await this.publish(temporary, link);
    } finally {
      await rm(temporary, { force: true });
    }
  }

  private async ensureBlob(file: RepoFile, temporary: string): Promise<string> {
    const blobs = join(this.cache.folder, "blobs");
    const known = file.checksum && join(blobs, file.checksum);
    if (known && (await hasSize(known, file.size))) return known;
    const download = downloadVerified(this.client, this.url(file), file, temporary);
    const blob = join(blobs, await download.catch((error) => this.explain(error, file)));
    await this.publish(temporary, blob);
    return blob;
  }

  private async publish(temporary: string, path: string): Promise<void> {
    await mkdir(dirname(path), { recursive: true });
    await this.cache.claim(relative(this.cache.folder, path));
    await rename(temporary, path);
  }

  /** Lets later runs, offline ones too, know the commit's files without asking the Hub. */
  async recordListing(): Promise<void> {
    const files = [...this.files.values()];
    if (this.listedBy === "hub" && files.every((file) => file.checksum)) {
      await this.cache.writeListing(this.commit, files);
    }
  }

  /** A listed file that is refused is not a missing model. Mirrors drop the header that says why. */
  private async explain(error: unknown, file: RepoFile): Promise<never> {
    if (!isHubError(error, "not-found")) throw error;
    const ref = { repo: this.cache.repo, revision: this.commit };
    const summary = await describeRepo(this.client, ref).catch(() => undefined);
    if (summary?.gated) throw new HubError("gated", GATED);
    throw new HubError("bad-reply", `${file.path} is listed, but ${error.message}`);
  }

  private file(path: string): RepoFile {
    const file = this.files.get(path);
    if (!file) throw new HubError("bad-reply", `${path} is not in the repository`);
    return file;
  }

  private url(file: RepoFile): URL {
    return fileUrl(this.client, this.cache.repo, this.commit, file.path);
  }
}

async function hasSize(path: string, size: number): Promise<boolean> {
  return (await ifPresent(stat(path)))?.size === size;
}
