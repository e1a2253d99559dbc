import { randomBytes } from "node:crypto";
import type { KnownFailure } from "../expectations/known-failures.js";
import { isSelected, plannedCounts } from "../protocol/checks.js";
import type { Conditions } from "../protocol/conditions.js";
import { UsageError } from "../protocol/errors.js";
import type { JobSettings, Selected } from "../protocol/job.js";
import { PROBES, probesView } from "../protocol/probes.js";
import type { Run } from "../protocol/results.js";
import { Detached, type PlacedRun, type WorkQueue } from "../queue/work-queue.js";
import { tryLockRun } from "../store/run-lock.js";
import type { Store } from "../store/store.js";
import type { Progress } from "./progress.js";
import { Recorder, type ResultObserver } from "./recorder.js";

export interface RunPlan
  extends Pick<Run, "selection" | "shard" | "probesPlanned" | "submittedBy" | "invocation"> {
  models: Selected[];
  settings: Omit<JobSettings, "backend">;
}

export interface RunObserver extends ResultObserver {
  onStart?(run: Run, progress: Progress): void;
}

export interface Coordination extends RunObserver {
  store: Store;
  queue: WorkQueue;
  known: KnownFailure[];
  signal: AbortSignal;
}

export interface RunOutcome {
  run: Run;
  /** What stopped the run early. */
  interruption?: unknown;
}

/** Sorts by time, and is safe in a path, a URL and a Redis key. */
export function runId(startedAt: string, suffix = randomBytes(3).toString("hex")): string {
  const stamp = startedAt.slice(0, 19).replace(/[-:]/g, "").replace("T", "-");
  return `${stamp}-${suffix}`;
}

/** The backend is the one that the conditions prove, never the one that was asked for. */
export function createRun(store: Store, plan: RunPlan, conditions: Conditions): Run {
  const { models, settings, ...description } = plan;
  const { backend } = conditions;
  const startedAt = new Date().toISOString();
  const run: Run = {
    id: runId(startedAt),
    backend,
    state: "running",
    startedAt,
    ...description,
    ...plannedCounts(models),
    settings: { ...settings, backend },
    conditions: { ...conditions, attention: settings.attention ?? conditions.attention },
    probes: [],
  };
  store.createRun(run, [...models, ...(plan.probesPlanned ? PROBES : [])]);
  return run;
}

/** Gives a result to every subject of a stored run that lacks one. Starts and resumes alike. */
export async function coordinate(id: string, coordination: Coordination): Promise<RunOutcome> {
  const { store } = coordination;
  const lock = tryLockRun(store.dataDir, id);
  if (!lock) throw new UsageError(`Run ${id} is still going on in another process.`);
  try {
    const run = placed(store.resolveRun(id));
    // Not after a crash, or two models that each kill this process would take turns for ever.
    if (run.state !== "running") store.reopenLost(run.id);
    return await drive(run, coordination);
  } finally {
    lock.release();
  }
}

/** A run is complete once all that was selected has a result. `run --resume ID` finishes any other check. */
export function endOf(store: Store, id: string): Pick<Run, "state" | "probes"> {
  const isPartial = store.pending(id).some(isSelected) || store.awaitsTimings(id);
  const probes = probesView(store.results(id, "probe"));
  return { state: isPartial ? "partial" : "complete", probes };
}

function placed(run: Run): PlacedRun {
  const { conditions } = run;
  if (!conditions) throw new UsageError(`Run ${run.id} has no conditions to continue under.`);
  return { ...run, conditions };
}

async function drive(run: PlacedRun, coordination: Coordination): Promise<RunOutcome> {
  const { store, queue, known, signal } = coordination;
  const recorder = new Recorder(store, run, known, coordination);
  const hasWork = recorder.pending.size > 0;
  if (!hasWork && run.state === "complete") return { run };

  recorder.update({ state: "running", finishedAt: undefined });
  coordination.onStart?.(recorder.run, recorder.tracker);
  let interruption: unknown;
  try {
    if (hasWork) await queue.execute(recorder, signal);
  } catch (error) {
    interruption = signal.aborted ? signal.reason : error;
  }
  if (interruption instanceof Detached) return { run: recorder.run, interruption };

  try {
    recorder.keepUntimed();
    // The store decides, since a failed commit leaves the recorder ahead of it.
    recorder.update({ ...endOf(store, run.id), finishedAt: new Date().toISOString() });
  } catch (error) {
    interruption ??= error;
  }
  return { run: recorder.run, interruption };
}
