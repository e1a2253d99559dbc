import { basename, dirname, resolve } from "node:path";
import { UsageError } from "../../protocol/errors.js";
import type { Selected } from "../../protocol/job.js";
import { countSubjects } from "../../protocol/operators.js";
import { knownArchitectures, knownOperators } from "../hub/architectures.js";
import { HubClient } from "../hub/client.js";
import { hubEnvironment } from "../hub/environment.js";
import { readList } from "./list/read-list.js";
import { type NameScope, parseModel, pinnedModel } from "./model-name.js";
import { type Candidate, resolveModels } from "./resolve.js";
import { saveList } from "./saved-list.js";
import { isInShard, parseShard } from "./shard.js";
import { DEFAULT_SUITE, suitePath } from "./suites.js";
import { describeQuery, listTop, type TopQuery } from "./top.js";

export interface SelectionOptions {
  models: string[];
  suite?: string;
  list?: string;
  top?: number;
  task?: string;
  library?: string;
  /** `I/N`, counted from 1. */
  shard?: string;
  dataDir: string;
  /** Writes nothing to disk. */
  dryRun?: boolean;
  /** Accepts any `arch:TYPE` or `op:NAME`, for packages other than the pinned ones. */
  anyArchitecture?: boolean;
}

export interface Selection {
  /** Empty only for a shard that no model falls in. */
  models: Selected[];
  description: string;
}

type Log = (line: string) => void;

interface Part {
  description: string;
  candidates: Candidate[];
}

/** The union of everything that the options name, in that order, with each model once. */
export async function selectModels(options: SelectionOptions, log: Log): Promise<Selection> {
  const shard = options.shard === undefined ? undefined : parseShard(options.shard);
  const query = topQuery(options);
  const openClient = (): HubClient => new HubClient(hubEnvironment(), log);

  const parts = await namedParts(options, log);
  if (query) parts.push(await topPart(openClient(), query, options));
  // Sharding comes before the look-ups, so that shards agree whatever the Hub tells each of them.
  const candidates = parts
    .flatMap((part) => part.candidates)
    .filter(({ model }) => !shard || isInShard(model.key, shard));

  const descriptions = parts.map((part) => part.description);
  if (shard) descriptions.push(`shard ${shard.index}/${shard.count}`);
  if (candidates.length === 0) log("No model of the selection falls in this shard.");
  return {
    models: await resolveModels(candidates, openClient),
    description: descriptions.join(", "),
  };
}

function topQuery({ top, task, library }: SelectionOptions): TopQuery | undefined {
  if (top === undefined) {
    if (task === undefined && library === undefined) return undefined;
    throw new UsageError("--task and --library filter the Hub's listing, so they need --top");
  }
  if (!Number.isSafeInteger(top) || top < 1) {
    throw new UsageError(`--top takes a whole number from 1 up, not ${top}`);
  }
  return { top, task, library };
}

async function namedParts(options: SelectionOptions, log: Log): Promise<Part[]> {
  const { models, list, top } = options;
  const architectures = options.anyArchitecture ? new Set<string>() : await knownArchitectures();
  const operators = options.anyArchitecture ? new Set<string>() : await knownOperators();
  const scope = (...folders: string[]): NameScope => ({ folders, architectures, operators });
  const nothingNamed = models.length === 0 && list === undefined && top === undefined;
  const suite = options.suite ?? (nothingNamed ? DEFAULT_SUITE : undefined);

  const parts: Part[] = [];
  if (models.length > 0) {
    const typed = models.map((text) => parseModel(text, scope(".")));
    const names = typed.map(({ id }) => id).join(", ");
    parts.push({
      description: typed.length > 3 ? countSubjects(typed).replace(" ", " named ") : names,
      candidates: typed.map((model) => ({ model, origin: "typed" })),
    });
  }
  if (suite !== undefined) {
    // A suite means the same wherever it is run, so no local folder hides one of its ids.
    const candidates = await readList(await suitePath(suite), scope(), log);
    parts.push({ description: `suite ${suite}`, candidates });
  }
  if (list !== undefined) {
    const candidates = await readList(list, scope(dirname(resolve(list)), "."), log);
    parts.push({ description: `list ${basename(list)}`, candidates });
  }
  return parts;
}

async function topPart(
  client: HubClient,
  query: TopQuery,
  { dataDir, dryRun }: SelectionOptions,
): Promise<Part> {
  const models = await listTop(client, query);
  if (!dryRun) {
    client.notify(`To repeat this selection: --list ${await saveList(dataDir, query, models)}`);
  }
  return {
    description: describeQuery(query),
    candidates: models.map((model) => ({
      model: pinnedModel(model, { repo: model.name }),
      origin: "pinned",
    })),
  };
}
