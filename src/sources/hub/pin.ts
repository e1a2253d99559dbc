import type { HubClient } from "./client.js";
import { isHubError } from "./hub-error.js";
import { describeRepo, type RepoSummary } from "./metadata.js";
import { isCommit, type RepoRef } from "./names.js";
import { RepoCache } from "./repo-cache.js";

export interface Pin {
  repo: string;
  commit: string;
  /** Known only where the Hub was asked just now. */
  summary?: RepoSummary;
}

/** The commit that a name stands for: the Hub's answer, or the cached one if it gives none. */
export async function pinCommit(client: HubClient, ref: RepoRef): Promise<Pin> {
  if (isCommit(ref.revision)) return { repo: ref.repo, commit: ref.revision };
  try {
    const summary = await describeRepo(client, ref);
    return { repo: summary.name, commit: summary.sha, summary };
  } catch (error) {
    if (!isHubError(error, "unreachable", "bad-reply")) throw error;
    const cached = await new CachedPins(client.environment.cacheDir).recall(ref);
    if (!cached) throw error;
    return cached;
  }
}

/** What names stood for when they were last fetched. */
export class CachedPins {
  private aliases?: Promise<Map<string, RepoCache>>;

  constructor(private readonly cacheDir: string) {}

  async recall(ref: RepoRef): Promise<Pin | undefined> {
    this.aliases ??= this.readAliases();
    const alias = (await this.aliases).get(ref.repo.toLowerCase());
    const cache = alias ?? new RepoCache(this.cacheDir, ref.repo);
    const commit = (await cache.recall(ref)) ?? (await cache.readBranch(ref));
    return commit ? { repo: cache.repo, commit } : undefined;
  }

  private async readAliases(): Promise<Map<string, RepoCache>> {
    const aliases = new Map<string, RepoCache>();
    for (const cache of await RepoCache.all(this.cacheDir)) {
      for (const name of await cache.rememberedNames()) aliases.set(name, cache);
    }
    return aliases;
  }
}
