import type { TimedModel } from "../compare/views.js";
import { plannedCells } from "../protocol/cells.js";
import type { CellTiming } from "../protocol/performance.js";
import type { CellResult } from "../protocol/results.js";
import { type CellKey, cellId, MODES, PRECISIONS } from "../protocol/vocabulary.js";
import {
  DEFAULT_WORKLOAD,
  DTYPES,
  type Dtype,
  dtypeOf,
  onOneRank,
  WORKLOADS,
  workloadId,
} from "../protocol/workloads.js";
import type { PerformanceCell, PerformanceTotals } from "./formats.js";

/** Samples that include compile time are shown with a flag, and enter no ratio. */
function isClean({ steady }: CellTiming): boolean {
  return steady.recompilations === 0 && steady.medianMs > 0;
}

/** The first step count from which `cell` has cost no more in all than `strict`, and stays so. */
export function paybackSteps(cell: CellTiming, strict: CellTiming): number | null {
  const savingMs = strict.steady.medianMs - cell.steady.medianMs;
  if (savingMs <= 0) return null;
  const extraMs = Math.max(0, cell.first.totalMs - strict.first.totalMs);
  return 1 + Math.ceil(extraMs / savingMs);
}

export function withRatios(model: TimedModel, results: readonly CellResult[]): PerformanceCell[] {
  const clean = new Map(model.cells.filter(isClean).map((cell) => [cellId(cell), cell]));
  const errors = new Map(results.map((cell) => [cellId(cell), cell.error ?? undefined]));
  const other = (cell: CellTiming, change: Partial<CellKey>): CellTiming | undefined => {
    const found = clean.get(cellId({ ...cell, ...change }));
    return found === cell ? undefined : found;
  };

  return model.cells.map((cell) => {
    const error = errors.get(cellId(cell));
    if (!isClean(cell)) return { ...cell, error };
    const { medianMs } = cell.steady;
    const strict = other(cell, { mode: "strict" });
    const medium = other(cell, { precision: "medium" });
    const cpuMs = workloadId(cell) === DEFAULT_WORKLOAD ? model.cpuBaselineMs : undefined;
    return {
      ...cell,
      error,
      speedupOverStrict: strict && strict.steady.medianMs / medianMs,
      speedupOverCpu: cpuMs && cpuMs / medianMs,
      costOverMedium: medium && medianMs / medium.steady.medianMs,
      paybackSteps: strict && paybackSteps(cell, strict),
    };
  });
}

type MeanRatio = PerformanceTotals["costOverMedium"][number];

/** Geometric means of one ratio over a run, for each kind of cell. */
export class MeanRatios {
  private readonly groups = new Map<string, { cell: CellKey; logs: number[] }>();

  add(cell: CellKey, ratio: number | undefined): void {
    if (ratio === undefined) return;
    const group = this.groups.get(cellId(cell)) ?? { cell, logs: [] };
    this.groups.set(cellId(cell), group);
    group.logs.push(Math.log(ratio));
  }

  means(): MeanRatio[] {
    const order = plannedCells({
      ...{ workloads: WORKLOADS, dtypes: [...DTYPES] },
      ...{ modes: [...MODES], precisions: [...PRECISIONS] },
    }).map(cellId);
    const placeOf = ({ cell }: { cell: CellKey }): number => order.indexOf(cellId(onOneRank(cell)));
    const groups = [...this.groups.values()].sort((a, b) => placeOf(a) - placeOf(b));
    return groups.map(({ cell, logs }) => {
      const { workload, ranks, parallel, mode, precision } = cell;
      const geometricMean = Math.exp(logs.reduce((sum, log) => sum + log) / logs.length);
      const kind = { workload, dtype: dtypeOf(cell) as Dtype, ranks, parallel, mode, precision };
      return { ...kind, cells: logs.length, geometricMean };
    });
  }
}
