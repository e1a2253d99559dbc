import { loadBaseline, loadTimings, snapshotOfRun, timingsOfRun } from "../compare/baseline.js";
import { combineGates, gateTimings } from "../compare/diff.js";
import { gateCompilations, gateResults } from "../compare/further-gates.js";
import { type GateResult, gate } from "../compare/gate.js";
import { plannedResults } from "../compare/views.js";
import { selectedCount } from "../protocol/checks.js";
import { UsageError } from "../protocol/errors.js";
import { DEFAULT_SETTINGS } from "../protocol/job.js";
import { reading } from "../store/reading.js";
import { type CheckOptions, DEFAULT_DATA } from "./options.js";
import { type SweepHooks, type SweepOutcome, startRun } from "./start.js";

export interface CheckOutcome extends SweepOutcome {
  verdict: GateResult;
}

export function withCheckDefaults(options: CheckOptions): CheckOptions {
  const { gatePerformance = false, performance = gatePerformance } = options;
  if (gatePerformance && options.baseline === undefined) {
    throw new UsageError("--gate-performance needs a --baseline to compare with.");
  }
  if (gatePerformance && !performance) {
    throw new UsageError("--gate-performance cannot be used with --no-performance.");
  }
  const { probes = options.gateProbes ?? false } = options;
  const { tpuTargets = options.gateCompile ? DEFAULT_SETTINGS.tpuTargets : [] } = options;
  if (options.gateProbes && !probes)
    throw new UsageError("--gate-probes cannot be used with --no-probes.");
  if (options.gateCompile && tpuTargets.length === 0) {
    throw new UsageError("--gate-compile cannot be used with --tpu-targets none.");
  }
  if (!options.models?.length && !options.suite && !options.list && !options.top) {
    throw new UsageError(
      "check needs a model: a Hub id, a folder, a .py file, arch:TYPE or op:NAME.",
    );
  }
  return { ...options, performance, probes, tpuTargets };
}

export async function checkModels(given: CheckOptions, hooks: SweepHooks): Promise<CheckOutcome> {
  const options = withCheckDefaults(given);
  // Read first: `latest` must not mean the new run, whose report may replace the baseline's.
  const before = await reading(options.data ?? DEFAULT_DATA, async (store) => {
    if (options.baseline === undefined) return {};
    const baseline = await loadBaseline(options.baseline, store);
    if (!options.gatePerformance) return { baseline };
    return { baseline, timings: await loadTimings(options.baseline, baseline.run, store) };
  });
  const outcome = await startRun(options, hooks, before.baseline);
  const { run } = outcome;
  const verdicts = await reading(outcome.dataDir, (store): GateResult[] => {
    if (selectedCount(run) === 0) return [{ exitCode: 0, lines: ["This shard has no model."] }];
    return [
      gate(snapshotOfRun(store, run.id), before.baseline),
      before.timings && gateTimings(store, before.timings, timingsOfRun(store, run.id)),
      options.gateCompile && gateCompilations(store.results(run.id)),
      options.gateProbes && gateResults("probe", [...plannedResults(store, run, "probe")]),
    ].flatMap((verdict) => verdict || []);
  });
  if (run.state !== "complete") {
    verdicts.push({ exitCode: 3, lines: ["The run stopped before every model had a result."] });
  }
  return { ...outcome, verdict: combineGates(verdicts) };
}
