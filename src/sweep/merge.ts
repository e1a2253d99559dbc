import { hashText } from "../lib/hash.js";
import { CHECK_NAMES, type CheckName, isSelected, plannedCounts } from "../protocol/checks.js";
import { UsageError } from "../protocol/errors.js";
import type { Subject } from "../protocol/job.js";
import type { Run } from "../protocol/results.js";
import { incompatibility } from "../queue/compatibility.js";
import { parseShard } from "../sources/select/shard.js";
import { Store } from "../store/store.js";
import { endOf, runId } from "./coordinator.js";

interface Part {
  store: Store;
  run: Run;
}

/** An input file is the same wherever each job's checkout put it. */
function comparableSettings({ settings }: Run): Map<string, string> {
  const inputs = { ...settings.inputs, file: settings.inputs.file?.sha256 };
  const entries = Object.entries({ ...settings, inputs });
  return new Map(entries.map(([name, value]) => [name, JSON.stringify(value)]));
}

function difference(first: Run, other: Run): string | undefined {
  const [a, b] = [comparableSettings(first), comparableSettings(other)];
  const setting = [...a.keys(), ...b.keys()].find((name) => a.get(name) !== b.get(name));
  if (setting) return `its setting ${setting} is ${b.get(setting)}, not ${a.get(setting)}`;
  if (!first.conditions || !other.conditions) return "its conditions are unknown";
  return incompatibility(first.conditions, other.conditions);
}

function wholeSelection({ selection }: Run): string {
  return selection.replace(/, shard \d+\/\d+$/, "");
}

/** A run that lacks a shard would look complete, with a smaller denominator. */
function requireEveryShard(parts: readonly Part[]): void {
  const shards = parts.flatMap(({ run }) => (run.shard ? parseShard(run.shard) : []));
  const count = shards[0]?.count ?? 0;
  const selections = new Set(
    parts.filter(({ run }) => run.shard).map(({ run }) => wholeSelection(run)),
  );
  if (selections.size > 1) {
    throw new UsageError(
      `Cannot merge shards of different selections: ${[...selections].join("; ")}.`,
    );
  }
  if (shards.some((shard) => shard.count !== count)) {
    throw new UsageError("Cannot merge: the shards divide the selection in different ways.");
  }
  for (let index = 1; index <= count; index += 1) {
    if (shards.some((shard) => shard.index === index)) continue;
    throw new UsageError(`Cannot merge: shard ${index}/${count} is missing.`);
  }
}

function mergedPlan(parts: readonly Part[], check: CheckName): Subject[] {
  const subjects = new Map<string, Subject>();
  for (const { store, run } of parts) {
    for (const subject of store.plan(run.id, check)) {
      // Two names of one renamed model can fall in different shards; its first result stands.
      if (!subjects.has(subject.key)) subjects.set(subject.key, subject);
      else if (isSelected(subject) && !run.shard)
        throw new UsageError(`Cannot merge: ${subject.id} is in more than one of the runs.`);
    }
  }
  const downloads = (subject: Subject): number =>
    ("downloads" in subject && subject.downloads) || 0;
  return [...subjects.values()].sort((a, b) => downloads(b) - downloads(a));
}

/** The id depends on the parts alone, so that merging them again adds no second run. */
function mergedRun(first: Run, runs: readonly Run[], plan: readonly Subject[]): Run {
  const ids = runs.map(({ id }) => id).sort();
  const suffix = hashText(ids.join()).slice(0, 6);
  const startedAt = runs.map((run) => run.startedAt).sort()[0] ?? first.startedAt;
  const selections = runs.map(wholeSelection);
  return {
    ...first,
    id: runId(startedAt, suffix),
    state: "partial",
    startedAt,
    finishedAt: runs
      .flatMap((run) => run.finishedAt ?? [])
      .sort()
      .at(-1),
    selection: [...new Set(selections)].join(", "),
    shard: undefined,
    ...plannedCounts(plan),
  };
}

async function copyResults(
  { store, run }: Part,
  target: Store,
  id: string,
  check: CheckName,
): Promise<void> {
  for (const result of store.results(run.id, check)) {
    for (const { sha256 } of result.artifacts) {
      if (target.artifacts.renew(sha256) || !store.artifacts.has(sha256)) continue;
      await target.artifacts.addFile(store.artifacts.path(sha256));
    }
    target.saveResult(id, result);
  }
}

async function mergeParts(parts: readonly Part[], dataDir: string): Promise<Run> {
  const runs = parts.map(({ run }) => run);
  const [first] = runs;
  if (!first) throw new UsageError("merge needs the --data folder of each shard.");
  for (const { store, run } of parts) {
    const obstacle = difference(first, run);
    if (obstacle) throw new UsageError(`Cannot merge the run in ${store.dataDir}: ${obstacle}.`);
  }
  requireEveryShard(parts);
  const plan = CHECK_NAMES.flatMap((check) => mergedPlan(parts, check));
  const run = mergedRun(first, runs, plan);

  const target = Store.open(dataDir);
  try {
    if (!target.getRun(run.id)) target.createRun(run, plan);
    for (const check of CHECK_NAMES) {
      for (const part of parts) await copyResults(part, target, run.id, check);
    }
    target.updateRun(Object.assign(run, endOf(target, run.id)));
    return run;
  } finally {
    target.close();
  }
}

/** Joins the newest run of each source store into one run of the store in `dataDir`. */
export async function mergeRuns(
  sources: readonly string[],
  dataDir: string,
  log: (line: string) => void,
): Promise<Run> {
  const stores: Store[] = [];
  try {
    for (const source of sources) stores.push(Store.open(source, { readonly: true }));
    const parts = stores.map((store) => ({ store, run: store.resolveRun() }));
    const merged = await mergeParts(parts, dataDir);
    for (const { store, run } of parts) log(`Merged run ${run.id} from ${store.dataDir}.`);
    return merged;
  } finally {
    for (const store of stores) store.close();
  }
}
