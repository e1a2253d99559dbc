import { timingObstacle } from "./conditions.js";
import { type Judgement, judgeFirst, judgeSteady, type TimingVerdict } from "./noise.js";
import { pairModels } from "./snapshot.js";
import type { CellTimings, ModelTimings, RunTimings } from "./timings.js";

export type Metric =
  | "steady step"
  | "first execution"
  | "compilations"
  | "compilations on a new shape"
  | "HBM"
  | "FLOPs";

/** Gravest first. */
export const PERFORMANCE_VERDICTS = [
  "regressed",
  "inconclusive",
  "missing",
  "waiting",
  "not-comparable",
  "improved",
  "unchanged",
] as const;
export type PerformanceVerdict = (typeof PERFORMANCE_VERDICTS)[number];

export interface PerformanceChange {
  id: string;
  key: string;
  /** A cell's id, or a TPU target with its conditions. */
  subject: string;
  metric: Metric;
  verdict: PerformanceVerdict;
  before: number;
  after?: number;
  note?: string;
}

export interface PerformanceComparison {
  /** Why no timing is comparable. The compiler's estimates need no like hardware. */
  obstacle?: string;
  counts: Record<PerformanceVerdict, number>;
  /** Gravest first, without the unchanged. */
  changes: PerformanceChange[];
}

type Finding = Omit<PerformanceChange, "id" | "key">;

/** How many earlier runs the estimate of run-to-run noise reads. */
export const HISTORY_RUNS = 10;

function exact(subject: string, metric: Metric, before?: number, after?: number): Finding[] {
  if (before === undefined) return [];
  if (after === undefined) return [{ subject, metric, verdict: "missing", before }];
  let verdict: TimingVerdict = "unchanged";
  if (after !== before) verdict = after > before ? "regressed" : "improved";
  return [{ subject, metric, verdict, before, after }];
}

function compareCounts(was: CellTimings, is: CellTimings): Finding[] {
  return [
    ...exact(was.id, "compilations", was.compilations, is.compilations),
    ...exact(was.id, "compilations on a new shape", was.shapeCompilations, is.shapeCompilations),
  ];
}

/** How PyTorch's own CPU step moved. With the same model, only the machine's load moves it. */
function controlRatio(before: ModelTimings, after: ModelTimings): number | undefined {
  if (before.revision !== after.revision) return undefined;
  if (!before.cpuBaselineMs || !after.cpuBaselineMs) return undefined;
  return after.cpuBaselineMs / before.cpuBaselineMs;
}

function compareCells(
  before: ModelTimings,
  after: ModelTimings | undefined,
  past: readonly ModelTimings[],
  hardwareObstacle: string | undefined,
): Finding[] {
  return before.cells.flatMap((was): Finding[] => {
    const steady = { subject: was.id, metric: "steady step", before: was.medianMs } as const;
    const is = after?.cells.find((cell) => cell.id === was.id);
    if (!after || !is) return [{ ...steady, verdict: "missing", note: "no longer timed" }];
    if (before.input !== after.input) {
      return [
        { ...steady, verdict: "not-comparable", note: `${before.input}, now ${after.input}` },
      ];
    }
    if (hardwareObstacle) return [{ ...steady, verdict: "not-comparable" }];

    const earlier = past.flatMap((model) => model.cells.filter((cell) => cell.id === was.id));
    const control = controlRatio(before, after);
    const first: Judgement = judgeFirst(was, is, earlier, control);
    return [
      { ...steady, after: is.medianMs, ...judgeSteady(was, is, earlier, control) },
      {
        ...first,
        subject: was.id,
        metric: "first execution",
        before: was.firstMs,
        after: is.firstMs,
      },
      ...compareCounts(was, is),
    ];
  });
}

function compareTargets(before: ModelTimings, after: ModelTimings | undefined): Finding[] {
  return before.targets.flatMap((was) => {
    const is = after?.targets.find((target) => target.id === was.id);
    return [
      ...exact(was.id, "HBM", was.hbmBytes, is?.hbmBytes),
      ...exact(was.id, "FLOPs", was.flops, is?.flops),
    ];
  });
}

function awaited(finding: Finding): Finding {
  return { ...finding, verdict: "waiting", note: "the run has not reached this model" };
}

/** Each model's measurements in other runs under like conditions. */
function pastByKey(before: RunTimings, runs: readonly RunTimings[]): Map<string, ModelTimings[]> {
  const past = new Map<string, ModelTimings[]>();
  for (const { run, models } of runs) {
    if (timingObstacle(before.run, run)) continue;
    for (const model of models) past.set(model.key, [...(past.get(model.key) ?? []), model]);
  }
  return past;
}

/** `history`: runs before `before`, which show how much each cell moves by itself. */
export function comparePerformance(
  before: RunTimings,
  after: RunTimings,
  history: readonly RunTimings[] = [],
): PerformanceComparison {
  const obstacle = timingObstacle(before.run, after.run);
  const past = pastByKey(before, history);
  const waiting = new Set(after.waiting);
  const counts = Object.fromEntries(PERFORMANCE_VERDICTS.map((verdict) => [verdict, 0]));
  const changes: PerformanceChange[] = [];

  for (const { before: was, after: is } of pairModels(before.models, after.models)) {
    if (!was) continue;
    const alike = (past.get(was.key) ?? []).filter(
      (model) => model.input === was.input && model.revision === was.revision,
    );
    const { id, key } = is ?? was;
    const found = [...compareCells(was, is, alike, obstacle), ...compareTargets(was, is)];
    for (const finding of waiting.has(key) ? found.map(awaited) : found) {
      counts[finding.verdict] = (counts[finding.verdict] ?? 0) + 1;
      const told = obstacle !== undefined && finding.verdict === "not-comparable";
      if (finding.verdict !== "unchanged" && !told) changes.push({ id, key, ...finding });
    }
  }

  const rank = (change: PerformanceChange): number => PERFORMANCE_VERDICTS.indexOf(change.verdict);
  changes.sort((a, b) => rank(a) - rank(b));
  return { obstacle, counts: counts as PerformanceComparison["counts"], changes };
}
