import { join, resolve } from "node:path";
import { setImmediate } from "node:timers/promises";
import type { RunSnapshot } from "../compare/snapshot.js";
import { selectedResults } from "../compare/views.js";
import { EnvironmentError, messageOf } from "../protocol/errors.js";
import { isOperator } from "../protocol/operators.js";
import type { Run } from "../protocol/results.js";
import type { Store } from "../store/store.js";
import { CoverageWriter } from "./coverage.js";
import { ReportFolder, type ReportKind, removeReport } from "./folder.js";
import { History } from "./history.js";
import { PerformanceWriter } from "./performance.js";

/** The path of each report's index.html. */
export interface PublishedReports {
  coverage: string;
  performance?: string;
}

export interface PublishOptions {
  /** What the changes are told against. Default: the previous comparable run in the store. */
  baseline?: RunSnapshot;
  /** For `serve`, which answers for all that the store already holds. */
  served?: boolean;
}

/** A server keeps answering while it publishes. */
const MODELS_BETWEEN_YIELDS = 50;

async function write(
  store: Store,
  run: Run,
  open: (kind: ReportKind) => ReportFolder,
  { baseline, served }: PublishOptions,
): Promise<PublishedReports> {
  const coverageFolder = open("coverage");
  const performanceFolder = run.settings.performance ? open("performance") : undefined;
  const coverage = new CoverageWriter(store, run, coverageFolder);
  const performance = performanceFolder && new PerformanceWriter(store, run, performanceFolder);

  let count = 0;
  for (const result of selectedResults(store, run)) {
    coverage.add(result, !isOperator(result) && (performance?.add(result) ?? false));
    count += 1;
    if (count % MODELS_BETWEEN_YIELDS === 0) await setImmediate();
  }

  const history = new History(store, run, served);
  await coverage.finish(history, baseline);
  await performance?.finish(history);
  return { coverage: coverageFolder.commit(), performance: performanceFolder?.commit() };
}

/** Publishes coverage, and performance if the run measured it, from the store alone. */
export async function publishReports(
  store: Store,
  runId: string,
  outDir: string,
  options: PublishOptions = {},
): Promise<PublishedReports> {
  const run = store.resolveRun(runId);
  const root = resolve(outDir);
  const folders: ReportFolder[] = [];
  const open = (kind: ReportKind): ReportFolder => {
    const folder = new ReportFolder(kind, join(root, kind), run.id, options.served ?? false);
    folders.push(folder);
    return folder;
  };
  try {
    const published = await write(store, run, open, options);
    if (!published.performance) removeReport("performance", join(root, "performance"));
    return published;
  } catch (cause) {
    if (!(cause instanceof Error && "syscall" in cause)) throw cause;
    const advice = `The results are stored; \`tpucheck report ${runId} --out DIR\` tries again.`;
    const message = `Cannot write the reports in ${root}: ${messageOf(cause)}. ${advice}`;
    throw new EnvironmentError(message, { cause });
  } finally {
    for (const folder of folders) folder.discard();
  }
}
