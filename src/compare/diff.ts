import { plural } from "../lib/text.js";
import type { Store } from "../store/store.js";
import { loadBaseline, loadTimings, requireComparable, timingsOfRun } from "./baseline.js";
import { type Comparison, compareRuns } from "./compare.js";
import { timingObstacle } from "./conditions.js";
import { describePerformance } from "./describe-performance.js";
import { type GateResult, gateComparison } from "./gate.js";
import { comparePerformance, HISTORY_RUNS, type PerformanceComparison } from "./performance.js";
import type { RunHeader } from "./snapshot.js";
import type { RunTimings } from "./timings.js";
import { headerOf } from "./views.js";

export interface Diff extends GateResult {
  coverage: Comparison;
  /** Absent unless both runs measured something. */
  performance?: PerformanceComparison;
}

/** Stored runs from before `before`, under like conditions, newest first. */
function historyBefore(store: Store, before: RunHeader, after: RunHeader): RunTimings[] {
  return store
    .listRuns()
    .filter((run) => run.settings.performance && run.id !== after.id)
    .filter((run) => Date.parse(run.startedAt) < Date.parse(before.startedAt ?? ""))
    .filter((run) => !timingObstacle(before, headerOf(run)))
    .slice(0, HISTORY_RUNS)
    .map((run) => timingsOfRun(store, run.id));
}

function performanceVerdict({ counts }: PerformanceComparison): GateResult {
  if (counts.regressed > 0) {
    const line = `Performance failed: ${plural(counts.regressed, "figure")} regressed.`;
    return { exitCode: 1, lines: [line] };
  }
  const compared = counts.unchanged + counts.improved + counts.inconclusive;
  if (compared === 0 || counts.missing + counts.waiting + counts["not-comparable"] > 0) {
    return { exitCode: 3, lines: ["Performance could not be judged: the runs lack like figures."] };
  }
  return { exitCode: 0, lines: ["Performance passed: no figure regressed."] };
}

function compareTimings(store: Store, was: RunTimings, is: RunTimings): PerformanceComparison {
  return comparePerformance(was, is, historyBefore(store, was.run, is.run));
}

/** A failure outranks "could not judge". */
export function combineGates(gates: readonly GateResult[]): GateResult {
  const exitCode = ([1, 3] as const).find((code) => gates.some((gate) => gate.exitCode === code));
  const lines = gates.flatMap((gate) => gate.lines);
  if (exitCode === undefined) return { exitCode: 0, lines };
  // The last line is the conclusion, so a later gate's "Passed" must not have it.
  const conclusion = gates.findLast((gate) => gate.exitCode === exitCode)?.lines.at(-1);
  return {
    exitCode,
    lines: !conclusion || lines.at(-1) === conclusion ? lines : [...lines, conclusion],
  };
}

export function gateTimings(store: Store, was: RunTimings, is: RunTimings): GateResult {
  const comparison = compareTimings(store, was, is);
  const { exitCode, lines } = performanceVerdict(comparison);
  return { exitCode, lines: [...describePerformance(comparison), ...lines] };
}

/** Compares two runs, each a stored run or a published report. */
export async function diffRuns(
  store: Store,
  references: { before: string; after: string },
  options: { gatePerformance?: boolean } = {},
): Promise<Diff> {
  const before = await loadBaseline(references.before, store);
  const after = await loadBaseline(references.after, store);
  requireComparable(before, after.run);
  const coverage = compareRuns(before, after);

  const was = await loadTimings(references.before, before.run, store);
  const is = await loadTimings(references.after, after.run, store);
  const performance = compareTimings(store, was, is);
  const measured = was.models.length > 0 && is.models.length > 0;

  const gates = [gateComparison(coverage)];
  if (measured) gates.push({ exitCode: 0, lines: ["", ...describePerformance(performance)] });
  if (options.gatePerformance) gates.push(performanceVerdict(performance));
  return { ...combineGates(gates), coverage, performance: measured ? performance : undefined };
}
