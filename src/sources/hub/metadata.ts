import { listFiles, modelInfo } from "@huggingface/hub";
import { z } from "zod";
import type { HubClient } from "./client.js";
import { HubError } from "./hub-error.js";
import { DEFAULT_BRANCH, isCommit, isRepoId, isSafePath, type RepoRef } from "./names.js";

/** The library checks nothing that the Hub sends, and these values end up in paths. */
export const RepoSummary = z.object({
  name: z.string().refine(isRepoId),
  sha: z.string().refine(isCommit),
  downloads: z.number().nonnegative().optional().catch(undefined),
  task: z.string().optional().catch(undefined),
  gated: z.coerce.boolean().optional(),
});
export type RepoSummary = z.infer<typeof RepoSummary>;

export const RepoFile = z.object({
  path: z.string().refine(isSafePath),
  size: z.int().nonnegative(),
  /** SHA-256 for a large file, Git's SHA-1 for a small one. The Hub may mask it in a gated repo. */
  checksum: z
    .string()
    .regex(/^([0-9a-f]{40}|[0-9a-f]{64})$/)
    .optional()
    .catch(undefined),
});
export type RepoFile = z.infer<typeof RepoFile>;

/** Follows renames, and pins the revision to its commit. */
export function describeRepo(client: HubClient, ref: RepoRef): Promise<RepoSummary> {
  return expectHubReply(client, async () => {
    const info = await modelInfo({
      ...client.libraryOptions,
      name: ref.repo,
      // The library's default is HEAD, which mirrors do not know.
      revision: ref.revision ?? DEFAULT_BRANCH,
      additionalFields: ["sha"],
    });
    return RepoSummary.parse(info);
  });
}

export function listRepoFiles(
  client: HubClient,
  repo: string,
  commit: string,
): Promise<RepoFile[]> {
  return expectHubReply(client, async () => {
    const files: RepoFile[] = [];
    const entries = listFiles({
      ...client.libraryOptions,
      repo: { type: "model", name: repo },
      revision: commit,
      recursive: true,
    });
    for await (const { type, path, size, oid, lfs } of entries) {
      if (type === "file") files.push(RepoFile.parse({ path, size, checksum: lfs?.oid ?? oid }));
    }
    return files;
  });
}

/** Turns what a proxy's login page or a cut reply causes inside the library into a HubError. */
export async function expectHubReply<T>(client: HubClient, call: () => Promise<T>): Promise<T> {
  try {
    return await call();
  } catch (error) {
    client.signal?.throwIfAborted();
    if (error instanceof HubError) throw error;
    const { endpoint } = client.environment;
    throw new HubError("bad-reply", `${endpoint} sent a reply that is cut short or not the Hub's`);
  }
}
