import { listModels, type PipelineType } from "@huggingface/hub";
import type { HubClient } from "../hub/client.js";
import { HubError } from "../hub/hub-error.js";
import { expectHubReply, RepoSummary } from "../hub/metadata.js";
import { EnvironmentError, UsageError } from "../protocol/errors.js";

export interface TopQuery {
  top: number;
  task?: string;
  library?: string;
}

/** A listing that repeats itself for this many entries is going round in a circle. */
const MAX_ENTRIES_WITHOUT_NEWS = 5000;

export function describeQuery({ top, task, library }: TopQuery): string {
  return ["top", top, library, task, "by downloads"].filter(Boolean).join(" ");
}

/** The most downloaded models, each once, under its newest name and pinned to a commit. */
export async function listTop(client: HubClient, query: TopQuery): Promise<RepoSummary[]> {
  const { endpoint } = client.environment;
  let models: RepoSummary[];
  try {
    models = await expectHubReply(client, () => collect(client, query));
  } catch (error) {
    if (!(error instanceof HubError)) throw error;
    const cause = error.failure === "not-found" ? "it has no model listing" : error.message;
    throw new EnvironmentError(`--top cannot use ${endpoint}: ${cause}; name models with --list`);
  }
  if (models.length === 0) {
    throw new UsageError(`the Hub lists no model for "${describeQuery(query)}"`);
  }
  if ((models[0]?.downloads ?? 0) < (models.at(-1)?.downloads ?? 0)) {
    throw new EnvironmentError(`${endpoint} does not rank by downloads; name models with --list`);
  }
  if (models.length < query.top) client.notify(`The Hub lists only ${models.length} such models.`);
  return models;
}

async function collect(client: HubClient, query: TopQuery): Promise<RepoSummary[]> {
  // No limit is passed, since repeats would count against it.
  const entries = listModels({
    ...client.libraryOptions,
    sort: "downloads",
    search: {
      task: query.task as PipelineType | undefined,
      tags: query.library ? [query.library] : undefined,
    },
    additionalFields: ["sha"],
  });
  const models: RepoSummary[] = [];
  // Ranks move between pages. A model renamed meanwhile is known by its database id.
  const rankOf = new Map<string, number>();
  let withoutNews = 0;
  for await (const entry of entries) {
    if (++withoutNews > MAX_ENTRIES_WITHOUT_NEWS) {
      throw new HubError("bad-reply", "its listing repeats itself, or gives no commits");
    }
    // An empty repository has no commit.
    const { data: model } = RepoSummary.safeParse(entry);
    if (!model) continue;
    const identities = [`name ${model.name.toLowerCase()}`, `id ${entry.id ?? model.name}`];
    const seenAt = identities.map((each) => rankOf.get(each)).find((rank) => rank !== undefined);
    const rank = seenAt ?? models.length;
    models[rank] = model;
    for (const identity of identities) rankOf.set(identity, rank);
    if (seenAt === undefined) withoutNews = 0;
    if (models.length === query.top) break;
  }
  return models;
}
