import { stat } from "node:fs/promises";
import { resolve } from "node:path";
import { hashFile } from "../../lib/hash.js";
import { EnvironmentError, ModelProblem, messageOf } from "../../protocol/errors.js";
import type { JobSettings, ModelSource, ModelSpec } from "../../protocol/job.js";
import type { Result } from "../../protocol/results.js";
import { HubClient } from "./client.js";
import { hubEnvironment } from "./environment.js";
import { DEFAULT_CACHE_BYTES, evictDownTo } from "./eviction.js";
import { ifPresent, ifWritable } from "./files.js";
import { HubError } from "./hub-error.js";
import { holdForUse, type Release } from "./leases.js";
import { FolderFiles } from "./model-files.js";
import { isRepoId, isRevision } from "./names.js";
import { pinCommit } from "./pin.js";
import { RepoCache } from "./repo-cache.js";
import { Snapshot } from "./snapshot.js";
import { type Plan, skip, triage } from "./triage.js";

export interface LocalModel {
  /** A folder of packages that it needs beyond the toolchain's. */
  libraries?: string;
  /** `config`: a folder with no weights, to be shrunk and seeded. */
  kind: "folder" | "script" | "arch" | "config";
  /** An absolute path, or the architecture's type. */
  location: string;
  /** The folder of an adapter's base model. */
  baseLocation?: string;
  /** A commit or a content hash. An adapter's is followed by `+` and its base's. */
  revision?: string;
  weights: Result["weights"];
  /** Of the real weights, even where synthetic ones stand in. */
  float32Bytes?: number;
  /** Why the weights are synthetic, or which are left. */
  note?: string;
  /** Of kind `config`, until it has been sliced. */
  toSlice?: Plan["toSlice"];
  slice?: Result["slice"];
  /** What the Hub calls it today, where the selection had not looked it up. */
  listing?: Pick<ModelSpec, "id" | "downloads" | "task">;
  /** Lets the cache evict the model again. */
  release(): Promise<void>;
}

export interface MaterializeContext {
  signal: AbortSignal;
  onProgress(detail: string): void;
}

type Located = Omit<LocalModel, "release">;
type HubSource = Extract<ModelSource, { kind: "hub" }>;

/** Brings a model to this machine's disk. Throws ModelProblem, or the reason of an abort. */
export async function materialize(
  model: ModelSpec,
  settings: JobSettings,
  context: MaterializeContext,
): Promise<LocalModel> {
  const locator = new Locator(settings, context);
  try {
    return { ...(await locator.locate(model.source)), release: () => locator.release() };
  } catch (error) {
    await locator.release();
    context.signal.throwIfAborted();
    throw asProblem(error, model.source);
  }
}

/** For a model skipped as too large: kind `config`, which is enough to compile it for a TPU. */
export function materializeConfig(
  model: ModelSpec,
  settings: JobSettings,
  context: MaterializeContext,
): Promise<LocalModel> {
  const noWeights = { syntheticFallback: true, slice: false, maxModelBytes: 1 };
  return materialize(model, { ...settings, ...noWeights }, context);
}

/** Finds one model and its base, and holds their places in the cache until released. */
class Locator {
  private readonly releases: Release[] = [];
  private inBase = false;

  constructor(
    private readonly settings: JobSettings,
    private readonly context: MaterializeContext,
  ) {}

  /** An adapter does not fit a slice of its base. */
  private get policy(): JobSettings {
    return { ...this.settings, slice: this.settings.slice && !this.inBase };
  }

  async locate(source: ModelSource): Promise<Located> {
    if (source.kind === "arch")
      return { kind: "arch", location: source.type, weights: "synthetic" };
    if (source.kind === "hub") return this.fromHub(source);
    const location = source.path;
    if (!(await ifPresent(stat(location)))) {
      throw skip("not-found", `${location} does not exist on this machine`);
    }
    if (source.kind === "folder") return this.fromFolder(location);
    const revision = source.module ? undefined : await hashFile(location, this.context.signal);
    return { kind: "script", location, revision, weights: "unknown" };
  }

  async release(): Promise<void> {
    const releases = this.releases.splice(0);
    for (const release of releases) await release();
    if (releases.length > 0) await this.makeRoom(0);
  }

  private async fromFolder(folder: string): Promise<Located> {
    const files = await FolderFiles.open(folder);
    const plan = await triage(files, this.policy, "local");
    const base = await this.locateBase(plan, folder);
    const used = [...plan.paths, ...(plan.toSlice?.shards ?? [])];
    return assemble(plan, folder, await files.contentHash(used, this.context.signal), base);
  }

  private async fromHub(source: HubSource): Promise<Located> {
    const { signal, onProgress } = this.context;
    const client = new HubClient(hubEnvironment(), onProgress, signal);
    const { repo, commit, summary } = await pinCommit(client, source);
    const cache = new RepoCache(client.environment.cacheDir, repo);
    this.releases.push(await holdForUse(cache.locks, signal));

    const snapshot = await Snapshot.open(client, cache, commit);
    const plan = await triage(snapshot, this.policy, "hub").catch((error) => {
      // With no listing, files that seem absent from the model may only be absent from the cache.
      if (snapshot.listedBy !== "disk" || !suggestsMissingFiles(error)) throw error;
      throw new HubError("unreachable", "the Hub is out of reach and the cached copy is partial");
    });
    const base = await this.locateBase(plan);
    const missingBytes = await snapshot.missingBytes(plan.paths);
    if (missingBytes > 0) await this.makeRoom(missingBytes);
    await ifWritable(snapshot.recordListing());
    await snapshot.fetch(plan.paths);
    await ifWritable(cache.remember(source.requested ?? source, commit));
    await ifWritable(cache.markUsed());
    const listing = summary && { id: repo, downloads: summary.downloads, task: summary.task };
    return { ...assemble(plan, snapshot.folder, commit, base), listing };
  }

  /** Only a local adapter, whose folder is given, may name a path on this machine. */
  private async locateBase({ base }: Plan, folder?: string): Promise<Located | undefined> {
    if (!base) return undefined;
    if (this.inBase) throw skip("unsupported-format", "it is itself an adapter");
    this.inBase = true;
    const source = await baseSource(base, folder);
    try {
      return await this.locate(source);
    } catch (error) {
      const { outcome, stage, message } = asProblem(error, source);
      throw new ModelProblem(outcome, stage, `base model ${base.name}: ${message}`);
    }
  }

  private async makeRoom(bytes: number): Promise<void> {
    const budget = this.settings.hubCacheBytes ?? DEFAULT_CACHE_BYTES;
    // A cache that cannot be trimmed is no reason to lose a model's result.
    await evictDownTo(hubEnvironment().cacheDir, budget - bytes).catch((error) =>
      this.context.onProgress(`cannot trim the download cache: ${messageOf(error)}`),
    );
  }
}

async function baseSource(base: NonNullable<Plan["base"]>, folder?: string): Promise<ModelSource> {
  for (const path of folder ? [resolve(folder, base.name), resolve(base.name)] : []) {
    if ((await ifPresent(stat(path)))?.isDirectory()) return { kind: "folder", path };
  }
  if (isRepoId(base.name) && (!base.revision || isRevision(base.revision))) {
    return { kind: "hub", repo: base.name, revision: base.revision || undefined };
  }
  throw skip("not-found", `its base model, ${JSON.stringify(base.name)}, cannot be found`);
}

function assemble(plan: Plan, location: string, revision: string, base?: Located): Located {
  const { weights, float32Bytes, note, toSlice } = plan;
  const kind = weights === "trained" ? "folder" : "config";
  if (!base) return { kind, location, revision, weights, float32Bytes, note, toSlice };
  const both = `${revision}+${base.revision}`;
  // An adapter does not fit a shrunken base, which therefore runs alone.
  if (base.kind === "config") {
    return { ...base, revision: both, note: `base model without the adapter: ${base.note}` };
  }
  const total = (float32Bytes ?? 0) + (base.float32Bytes ?? 0);
  return {
    kind,
    location,
    baseLocation: base.location,
    revision: both,
    weights,
    float32Bytes: total,
  };
}

function suggestsMissingFiles(error: unknown): boolean {
  const reason = error instanceof ModelProblem ? error.outcome.reason : undefined;
  return reason === "unsupported-format" || reason === "load";
}

export function asProblem(error: unknown, source: ModelSource): ModelProblem {
  if (error instanceof ModelProblem) return error;
  if (error instanceof HubError && (error.failure === "gated" || error.failure === "not-found")) {
    return skip(error.failure, error.message);
  }
  const stage = source.kind === "hub" ? "download" : "load";
  const reason = error instanceof EnvironmentError ? "environment" : stage;
  return new ModelProblem({ status: "error", reason }, stage, messageOf(error), { cause: error });
}
