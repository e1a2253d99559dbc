import type { HubClient } from "./client.js";
import { isHubError } from "./hub-error.js";
import { describeRepo } from "./metadata.js";
import { isCommit, type RepoRef } from "./names.js";
import { recallPin } from "./repo-cache.js";

/** The commit that a name stands for: the Hub's answer, or the cached one if it gives none. */
export async function pinCommit(
  client: HubClient,
  ref: RepoRef,
): Promise<{ repo: string; commit: string }> {
  if (isCommit(ref.revision)) return { repo: ref.repo, commit: ref.revision };
  try {
    const { name, sha } = await describeRepo(client, ref);
    return { repo: name, commit: sha };
  } catch (error) {
    if (!isHubError(error, "unreachable", "bad-reply")) throw error;
    const cached = await recallPin(client.environment.cacheDir, ref);
    if (!cached) throw error;
    return cached;
  }
}
