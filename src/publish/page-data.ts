import type { Change, Comparison } from "../compare/compare.js";
import type { CheckPage } from "../protocol/checks.js";
import type { Result, Run, RunState } from "../protocol/results.js";
import type { Precision, Reason, Status, TpuTarget } from "../protocol/vocabulary.js";
import type { Dependents, Fix, OperatorUse, PerformanceReport, Tally, Totals } from "./formats.js";

/*
 * The contract between the publisher and the pages. A page embeds its overview, and loads the rest
 * as scripts, which unlike `fetch` also works from disk.
 */

export const DATA_FOLDER = "report-data";
/** Each data file calls this global function with its own name and content. */
export const DATA_CALLBACK = "tpucheckData";

export function modelsFile(number: number): string {
  return `models-${number}`;
}

export interface StoredRun extends Pick<Run, "id" | "backend" | "startedAt" | "selection"> {
  state: RunState;
  models: Tally;
  /** Of the models in error, those that the run did not reach, or lost. */
  unreached: number;
  /** The data file with its snapshot. Absent when the report's size limit left it out. */
  file?: string;
}

export interface Standing {
  state: RunState;
  /** `serve` publishes it, and has a home page. */
  served: boolean;
}

export interface ModelRow extends Pick<Result, "id" | "key"> {
  /** The number of the `modelsFile` that holds its details. */
  file: number;
}

export interface CoverageRow
  extends ModelRow,
    Pick<Result, "status" | "reason" | "stage" | "message" | "task" | "downloads"> {
  /** The blamed module and operator. */
  blame?: string;
  architecture?: string;
  /** A letter for each of `CoveragePage.cells`: the first of its status. */
  cells: string;
  /** Positions in `CoveragePage.cells`. */
  reasons?: Partial<Record<Reason, number[]>>;
  /** A position in `CoveragePage.operatorSets`. */
  operators?: number;
  /** Whether it compiles for each target, and fits. */
  targets?: Partial<Record<TpuTarget, Status>>;
  /** The largest share of its limit that any measure took. */
  closest?: number;
  /** For example `synthetic`, `reused` or `flaky`. */
  labels: string[];
  change?: Change | "drift";
  /** Positions in `CoveragePage.fixNext`. */
  fixes?: number[];
  /** Whether the performance report has a page for it. */
  measured?: boolean;
}

/** `wrong`: it fails in any way but for a missing operator. */
export type Level = "right" | "wrong" | "missing" | "blocked" | "unjudged";

export interface OperatorRow extends CoverageRow {
  aten: string[];
  levels: Partial<Record<Precision, Level>>;
  dependents: Dependents;
}

export interface CoveragePage extends Standing {
  run: Run;
  notes: string[];
  totals: Totals;
  /** The id of each planned cell. */
  cells: string[];
  rows: CoverageRow[];
  operatorRows: OperatorRow[];
  fixNext: (Omit<Fix, "models"> & { affects: number })[];
  operators: OperatorUse[];
  /** Positions in `operators`. Models of one architecture share a set. */
  operatorSets: number[][];
  /** Every check but those of models and operators. */
  checks: (CheckPage & { results: Pick<Result, "id" | "title" | "status" | "message">[] })[];
  /** Newest first. */
  runs: StoredRun[];
  /** Only its gravest models; `changedModels` counts them all. */
  comparison?: Comparison & { changedModels: number; file: string };
}

export interface PerformanceRow extends ModelRow {
  architecture?: string;
  /** Of the inputs, by workload. */
  shapes: Partial<Record<string, string>>;
  labels: string[];
  /** By position in `PerformancePage.cells`. */
  cells: Record<
    number,
    [firstMs: number, steadyMs: number, plusMinusMs: number, shapeMs: number | null]
  >;
  hbm: [target: TpuTarget, bytes: number, capacityBytes: number][];
}

export interface PerformancePage
  extends Pick<PerformanceReport, "run" | "notes" | "totals">,
    Standing {
  cells: string[];
  rows: PerformanceRow[];
  notMeasured: Tally;
  noResult: number;
  runs: StoredRun[];
  previousRun?: string;
}
