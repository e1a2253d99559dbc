import { existsSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { oneLine } from "../lib/text.js";
import { UsageError } from "../protocol/errors.js";
import type { Store } from "../store/store.js";
import { verdictObstacle } from "./conditions.js";
import { readReport } from "./read-report.js";
import type { RunHeader, RunSnapshot } from "./snapshot.js";
import type { RunTimings } from "./timings.js";
import {
  ComparedModel,
  headerOf,
  selectedResults,
  snapshotOfModel,
  TimedModel,
  timedModel,
  timingsOfModel,
} from "./views.js";

export function snapshotOfRun(store: Store, runId: string): RunSnapshot {
  const run = store.resolveRun(runId);
  return { run: headerOf(run), models: Array.from(selectedResults(store, run), snapshotOfModel) };
}

export function timingsOfRun(store: Store, runId: string): RunTimings {
  const run = store.resolveRun(runId);
  const models = [];
  for (const result of store.results(run.id)) {
    const timed = timedModel(result);
    if (timed) models.push(timingsOfModel(timed));
  }
  return { run: headerOf(run), models, waiting: store.pending(run.id).map(({ key }) => key) };
}

/** The coverage.json that `reference` names, itself or as a report's folder. Else it is a run. */
function reportFile(reference: string): string | undefined {
  const isPath = /\/|\.json$/i.test(reference);
  if (!existsSync(reference)) {
    if (isPath) throw new UsageError(oneLine(`The report ${reference} does not exist.`));
    return undefined;
  }
  if (!statSync(reference).isDirectory()) return reference;
  const candidates = ["coverage/coverage.json", "coverage.json"];
  const file = candidates.map((name) => join(reference, name)).find((path) => existsSync(path));
  if (!file && isPath) throw new UsageError(oneLine(`${reference} holds no coverage.json.`));
  return file;
}

export async function loadBaseline(runOrJson: string, store: Store): Promise<RunSnapshot> {
  const file = reportFile(runOrJson);
  if (!file) return snapshotOfRun(store, runOrJson);
  const snapshot = await readReport(file, "coverage", ComparedModel, snapshotOfModel);
  if (snapshot.models.length === 0) {
    throw new UsageError(oneLine(`The report ${file} lists no models to compare with.`));
  }
  return snapshot;
}

/** For a published report, its performance.json is sought where `--out` put it. */
export async function loadTimings(
  runOrJson: string,
  run: RunHeader,
  store: Store,
): Promise<RunTimings> {
  const file = reportFile(runOrJson);
  const sibling = file && join(dirname(file), "..", "performance", "performance.json");
  if (sibling && existsSync(sibling)) {
    const timings = await readReport(sibling, "performance", TimedModel, timingsOfModel);
    if (timings.run.id === run.id) return timings;
  }
  return store.getRun(run.id) ? timingsOfRun(store, run.id) : { run, models: [] };
}

export function requireComparable(
  baseline: RunSnapshot,
  setup: Pick<RunHeader, "backend" | "inputs">,
): void {
  const obstacle = verdictObstacle(baseline.run, setup);
  if (obstacle) {
    throw new UsageError(oneLine(`Cannot compare with the run ${baseline.run.id}: ${obstacle}.`));
  }
}
