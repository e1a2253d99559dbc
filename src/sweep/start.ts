import { requireComparable } from "../compare/baseline.js";
import type { RunSnapshot } from "../compare/snapshot.js";
import { type KnownFailure, loadKnownFailures } from "../expectations/known-failures.js";
import { EnvironmentError, messageOf, UsageError } from "../protocol/errors.js";
import type { Run } from "../protocol/results.js";
import { type PublishedReports, publishReports } from "../publish/publish.js";
import type { WorkQueue } from "../queue/work-queue.js";
import { reading } from "../store/reading.js";
import { Store } from "../store/store.js";
import { coordinate, createRun, type RunObserver, type RunOutcome } from "./coordinator.js";
import { requireWritableFolder } from "./folders.js";
import { openQueue, requireUsableQueue } from "./open-queue.js";
import { DEFAULT_DATA, DEFAULT_OUT, type RunOptions } from "./options.js";
import { planRun } from "./plan.js";
import { isResumable } from "./status.js";

export interface SweepHooks extends RunObserver {
  log(line: string): void;
  signal: AbortSignal;
  /** One that outlives the run, in place of its own. */
  queue?: WorkQueue;
}

export interface SweepOutcome extends RunOutcome {
  dataDir: string;
  reports: PublishedReports;
}

/** Plans a run, sees it through, and publishes what it got, even when interrupted. */
export async function startRun(
  options: RunOptions,
  hooks: SweepHooks,
  baseline?: RunSnapshot,
): Promise<SweepOutcome> {
  const sweep = prepareSweep(options, hooks, { baseline });
  const plan = await planRun(options, hooks.log);
  const { inputs } = plan.settings;
  const { backend = "auto" } = options;
  if (baseline) {
    requireComparable(baseline, {
      backend: backend === "auto" ? baseline.run.backend : backend,
      inputs,
    });
  }
  return sweep(async (store, queue) => {
    const conditions = await queue.offer(backend, hooks.signal);
    if (baseline) requireComparable(baseline, { backend: conditions.backend, inputs });
    hooks.signal.throwIfAborted();
    return createRun(store, plan, conditions);
  });
}

/** With no reference, takes the newest run that did not finish, or lost models. */
export async function resumeRun(
  reference: string | undefined,
  options: RunOptions,
  hooks: SweepHooks,
): Promise<SweepOutcome> {
  // What interrupted the run may have been the machine.
  const sweep = prepareSweep(options, hooks, { proveAnew: true });
  const run = await reading(options.data ?? DEFAULT_DATA, (store) =>
    reference === undefined ? unfinishedRun(store) : store.resolveRun(reference),
  );
  return sweep(async () => run);
}

function unfinishedRun(store: Store): Run {
  const run = store.listRuns().find((each) => isResumable(store, each));
  if (!run) throw new UsageError(`The store ${store.dataDir} has no unfinished run to resume.`);
  return run;
}

/** Rejects what would stop a run whatever it selects, but for its `--out`. */
export function requireUsable(options: RunOptions): { dataDir: string; known: KnownFailure[] } {
  requireUsableQueue(options);
  const dataDir = requireWritableFolder("--data", options.data ?? DEFAULT_DATA);
  return { dataDir, known: loadKnownFailures(options.knownFailures) };
}

type ChooseRun = (store: Store, queue: WorkQueue) => Promise<Run>;

/** Rejects bad usage at once, and opens nothing until the function that it returns is called. */
function prepareSweep(
  options: RunOptions,
  hooks: SweepHooks,
  { baseline, proveAnew = false }: { baseline?: RunSnapshot; proveAnew?: boolean },
): (choose: ChooseRun) => Promise<SweepOutcome> {
  const { dataDir, known } = requireUsable(options);
  const outDir = requireWritableFolder("--out", options.out ?? DEFAULT_OUT);

  return async (choose) => {
    const store = Store.open(dataDir);
    try {
      const queue = hooks.queue ?? (await openQueue(options, hooks.log, proveAnew));
      const outcome = await choose(store, queue)
        .then((run) => coordinate(run.id, { ...hooks, store, queue, known }))
        .finally(() => queue !== hooks.queue && queue.close());
      return { ...outcome, dataDir, reports: await publish(store, outcome, outDir, baseline) };
    } finally {
      store.close();
    }
  };
}

/** A full disk stops a run and then its reports too; the first cause must not be lost. */
async function publish(
  store: Store,
  { run, interruption }: RunOutcome,
  outDir: string,
  baseline?: RunSnapshot,
): Promise<PublishedReports> {
  try {
    return await publishReports(store, run.id, outDir, { baseline });
  } catch (cause) {
    if (interruption === undefined) throw cause;
    const stopped = `Run ${run.id} stopped, and \`run --resume\` continues it`;
    throw new EnvironmentError(`${stopped}: ${messageOf(interruption)} ${messageOf(cause)}`, {
      cause,
    });
  }
}
