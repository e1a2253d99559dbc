import type { CellResult, Result } from "../protocol/results.js";
import type { OutputStatistics } from "../protocol/statistics.js";
import { PRECISIONS } from "../protocol/vocabulary.js";
import { DEFAULT_WORKLOAD, workloadId } from "../protocol/workloads.js";

/** The error that a budget is held against: centred, since a common offset flatters the plain one. */
export function budgetError(outputs: OutputStatistics[]): number {
  const errors = outputs
    .filter(({ kind }) => kind === "signal")
    .flatMap(({ measurements }) => {
      const value = (name: string): number | undefined =>
        measurements.find((m) => m.measure === name)?.value;
      return [value("centred") ?? value("rms") ?? 0, value("ties") ?? 0];
    });
  return Math.max(0, ...errors);
}

/** The error to expect on a TPU, whose functions add theirs to that of the products. */
export function errorOnTpu(outputs: OutputStatistics[], functionError = 0): number {
  return Math.hypot(budgetError(outputs), functionError);
}

/** The cheapest level at which the forward pass is right in every mode, and within the budget. */
export function adviseOnPrecision(
  cells: CellResult[],
  budget: number,
  functionError?: number,
): Result["advice"] {
  const levels = PRECISIONS.flatMap((precision) => {
    const judged = cells.filter(
      (c) => workloadId(c) === DEFAULT_WORKLOAD && c.precision === precision && c.status !== "skip",
    );
    if (judged.length === 0 || judged.some(({ status }) => status !== "pass")) return [];
    const outputs = judged.flatMap((cell) => cell.outputs);
    const cosine = Math.min(1, ...outputs.flatMap((output) => output.cosine ?? []));
    return [{ precision, error: errorOnTpu(outputs, functionError), cosine }];
  });
  if (levels.length === 0) return undefined;
  return {
    budget,
    precision: levels.find(({ error }) => error <= budget)?.precision ?? null,
    levels,
    functionError,
  };
}
