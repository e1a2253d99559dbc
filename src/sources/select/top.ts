import { listModels, type PipelineType } from "@huggingface/hub";
import { EnvironmentError, UsageError } from "../../protocol/errors.js";
import type { HubClient } from "../hub/client.js";
import { HubError } from "../hub/hub-error.js";
import { describeRepo, expectHubReply, RepoSummary } from "../hub/metadata.js";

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
  const ranking = new Ranking(client);
  let withoutNews = 0;
  for await (const entry of entries) {
    // An empty repository has no commit.
    const { data: model } = RepoSummary.safeParse(entry);
    const isNew = model !== undefined && (await ranking.add(model, entry.id));
    if (ranking.models.length === query.top) break;
    withoutNews = isNew ? 0 : withoutNews + 1;
    if (withoutNews > MAX_ENTRIES_WITHOUT_NEWS) {
      throw new HubError("bad-reply", "its listing repeats itself, or gives no commits");
    }
  }
  return ranking.models;
}

/** Ranks and names change while the pages are read, so one model can turn up twice. */
class Ranking {
  readonly models: RepoSummary[] = [];
  private readonly rankByName = new Map<string, number>();
  private readonly rankById = new Map<string, number>();
  private readonly rankByCommit = new Map<string, number>();

  constructor(private readonly client: HubClient) {}

  /** False for a repeat, which keeps its first rank and takes its later name. */
  async add(model: RepoSummary, databaseId: string = model.name): Promise<boolean> {
    const name = model.name.toLowerCase();
    const known = this.rankByName.get(name) ?? this.rankById.get(databaseId);
    const rank = known ?? (await this.rankUnderOldName(model)) ?? this.models.length;
    const isNew = rank === this.models.length;
    this.models[rank] = { ...model, downloads: this.models[rank]?.downloads ?? model.downloads };
    this.rankByName.set(name, rank);
    this.rankById.set(databaseId, rank);
    this.rankByCommit.set(model.sha, rank);
    return isNew;
  }

  /** Two names on one commit are a rename or a clone, and only the Hub can say which. */
  private async rankUnderOldName(model: RepoSummary): Promise<number | undefined> {
    const rank = this.rankByCommit.get(model.sha);
    const earlier = this.models[rank ?? -1];
    if (!earlier) return undefined;
    const now = await describeRepo(this.client, { repo: earlier.name }).catch(() => undefined);
    return now?.name === model.name ? rank : undefined;
  }
}
