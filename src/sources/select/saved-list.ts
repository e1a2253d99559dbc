import { join } from "node:path";
import { z } from "zod";
import { EnvironmentError, messageOf } from "../../protocol/errors.js";
import type { ModelSpec } from "../../protocol/job.js";
import { writeAtomically } from "../hub/files.js";
import { RepoSummary } from "../hub/metadata.js";
import { pinnedModel } from "./model-name.js";
import { describeQuery, type TopQuery } from "./top.js";

const FORMAT = "tpucheck-top-1";

const { name, sha, downloads, task } = RepoSummary.shape;
const SavedList = z.object({
  format: z.literal(FORMAT),
  selection: z.string(),
  listedAt: z.iso.datetime(),
  models: z.array(z.object({ id: name, revision: sha, downloads, task })).min(1),
});

/** Resolves with the file's path. */
export async function saveList(
  dataDir: string,
  query: TopQuery,
  models: RepoSummary[],
): Promise<string> {
  const list: z.infer<typeof SavedList> = {
    format: FORMAT,
    selection: describeQuery(query),
    listedAt: new Date().toISOString(),
    models: models.map(({ name, sha, downloads, task }) => ({
      id: name,
      revision: sha,
      downloads,
      task,
    })),
  };
  const path = join(dataDir, "lists", `top-${query.top}-${list.listedAt.replaceAll(":", "")}.json`);
  try {
    await writeAtomically(path, `${JSON.stringify(list, null, 2)}\n`);
  } catch (error) {
    throw new EnvironmentError(`cannot save the list of models: ${messageOf(error)}`);
  }
  return path;
}

/** Undefined for any other text, which is then read as an ordinary list. */
export function readSavedList(text: string): ModelSpec[] | undefined {
  try {
    const { models } = SavedList.parse(JSON.parse(text));
    return models.map(({ id, revision, ...rest }) =>
      pinnedModel({ name: id, sha: revision, ...rest }),
    );
  } catch {
    return undefined;
  }
}
