import pLimit from "p-limit";
import { EnvironmentError, UsageError } from "../../protocol/errors.js";
import type { ModelSpec, Selected } from "../../protocol/job.js";
import type { HubClient } from "../hub/client.js";
import { HubError } from "../hub/hub-error.js";
import { describeRepo } from "../hub/metadata.js";
import { DEFAULT_BRANCH, formatRef, isRepoId, type RepoRef } from "../hub/names.js";
import { CachedPins } from "../hub/pin.js";
import { hubModel, pinnedModel } from "./model-name.js";

export interface Candidate {
  model: Selected;
  /** `typed`: on the command line. `pinned`: the Hub's own listing gave its name and commit. */
  origin: "typed" | "listed" | "pinned";
}

const PARALLEL_LOOKUPS = 8;
/** Well within the Hub's anonymous quota, which is 500 requests in five minutes. */
const MOST_EARLY_LOOKUPS = 100;

/**
 * Gives each Hub model its present name and its commit, then drops repeats. Order is kept. The
 * models of a long list are left to their jobs, so that the first need not wait for the last.
 */
export async function resolveModels(
  candidates: Candidate[],
  openClient: () => HubClient,
): Promise<Selected[]> {
  let resolver: Resolver | undefined;
  const limit = pLimit(PARALLEL_LOOKUPS);
  const canWait = deferrable(candidates);
  const resolving = limit.map(candidates, ({ model, origin }) => {
    if (model.source.kind !== "hub" || origin === "pinned") return model;
    if (origin === "listed" && canWait(model)) return model;
    resolver ??= new Resolver(openClient());
    const { repo, revision } = model.source;
    return resolver.resolve({ repo, revision }, origin === "typed");
  });
  return withoutRepeats(await resolving.finally(limit.clearQueue));
}

/** A model that is named at two revisions cannot wait: only the Hub knows whether they are one. */
function deferrable(candidates: Candidate[]): (model: Selected) => boolean {
  const revisions = new Map<string, Set<string | undefined>>();
  let listed = 0;
  for (const { model, origin } of candidates) {
    if (model.source.kind !== "hub") continue;
    const name = model.key.toLowerCase();
    if (origin === "listed" && !revisions.has(name)) listed += 1;
    revisions.set(name, (revisions.get(name) ?? new Set()).add(model.source.revision));
  }
  return ({ key }) => listed > MOST_EARLY_LOOKUPS && revisions.get(key.toLowerCase())?.size === 1;
}

class Resolver {
  private readonly answers = new Map<string, Promise<ModelSpec>>();
  private readonly cached: CachedPins;
  private hubIsDown = false;

  constructor(private readonly client: HubClient) {
    this.cached = new CachedPins(client.environment.cacheDir);
  }

  /** Asks once for each name. Typed names come first in a selection, so theirs is the answer. */
  resolve(ref: RepoRef, typed: boolean): Promise<ModelSpec> {
    const name = formatRef(ref);
    const known = this.answers.get(name);
    if (known) return known;
    const answer = this.ask(ref, typed);
    this.answers.set(name, answer);
    return answer;
  }

  private async ask(ref: RepoRef, typed: boolean): Promise<ModelSpec> {
    if (this.hubIsDown) return this.fromCache(ref);
    try {
      return pinnedModel(await describeRepo(this.client, ref), ref);
    } catch (error) {
      if (!(error instanceof HubError)) throw error;
      return this.despite(error, ref, typed);
    }
  }

  /** A model that stays unpinned meets the same refusal in its job, which records it. */
  private async despite(error: HubError, ref: RepoRef, typed: boolean): Promise<ModelSpec> {
    if (error.failure === "bad-token") throw new EnvironmentError(error.message);
    if (error.failure === "not-found" && typed) {
      const remedy = "check the spelling, or set HF_TOKEN if it is private";
      throw new UsageError(`no model ${formatRef(ref)}: ${error.message}; ${remedy}`);
    }
    if (error.failure === "not-found" || error.failure === "gated") {
      return hubModel({ ...ref, repo: repoInUrl(error.url) ?? ref.repo });
    }
    if (error.failure === "unreachable" && !this.hubIsDown) {
      this.hubIsDown = true;
      this.client.notify(`Using cached models: ${error.message}.`);
    }
    return this.fromCache(ref);
  }

  private async fromCache(ref: RepoRef): Promise<ModelSpec> {
    const cached = await this.cached.recall(ref);
    return cached ? pinnedModel({ name: cached.repo, sha: cached.commit }, ref) : hubModel(ref);
  }
}

/** A renamed model that refuses us has still told us its new name, by its redirect. */
function repoInUrl(url: URL | undefined): string | undefined {
  const repo = url && /\/api\/models\/(.+?)\/revision\//.exec(url.pathname)?.[1];
  return repo && isRepoId(repo) ? repo : undefined;
}

function withoutRepeats(models: Selected[]): Selected[] {
  const unique = new Map<string, Selected>();
  for (const model of models) {
    // The Hub ignores letter case, and the file system does not.
    const identity = model.source.kind === "hub" ? model.key.toLowerCase() : model.key;
    const first = unique.get(identity) ?? model;
    unique.set(identity, first);
    const [kept, repeated] = [revisionsOf(first), revisionsOf(model)];
    if (model.source.kind === "hub" && !kept.some((revision) => repeated.includes(revision))) {
      throw new UsageError(
        `${first.key} is selected at two revisions, ${kept[0]} and ${repeated[0]}; ` +
          'run each by itself and compare them with "tpucheck diff"',
      );
    }
  }
  return [...unique.values()];
}

/** The revision as it was asked for, then the commit that it was pinned to. */
function revisionsOf({ source }: Selected): string[] {
  if (source.kind !== "hub") return [];
  return [source.requested ?? source, source].map((ref) => ref.revision ?? DEFAULT_BRANCH);
}
