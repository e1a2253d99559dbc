import type { JobContext } from "../../protocol/checker.js";
import type { Artifact } from "../../protocol/results.js";

export type LocalArtifact = Pick<Artifact, "kind" | "name"> & { path: string };

/** The store's trouble, which the queue must hear of, unlike a subject's. */
export class ArtifactFailure extends Error {}

export async function saveArtifacts(
  files: readonly LocalArtifact[],
  context: JobContext,
): Promise<Artifact[]> {
  const artifacts: Artifact[] = [];
  for (const { kind, name, path } of files) {
    const saved = await context.saveArtifact(path).catch((cause) => {
      throw new ArtifactFailure(name, { cause });
    });
    artifacts.push({ kind, name, ...saved });
  }
  return artifacts;
}
