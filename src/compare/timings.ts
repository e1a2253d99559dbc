import type { Result } from "../protocol/results.js";
import type { RunHeader } from "./snapshot.js";

export interface CellTimings {
  id: string;
  medianMs: number;
  /** Interquartile range. */
  spreadMs: number;
  samples: number;
  recompilations: number;
  firstMs: number;
  compilations: number;
  shapeCompilations?: number;
}

export interface TargetEstimates {
  /** The chip, with the workload, shape and dtype that the estimates hold for. */
  id: string;
  hbmBytes?: number;
  flops?: number;
}

export interface ModelTimings extends Pick<Result, "id" | "key" | "revision"> {
  /** Shape and dtype. */
  input: string;
  cpuBaselineMs?: number;
  cells: CellTimings[];
  targets: TargetEstimates[];
}

/** As much of a performance report as a comparison reads. */
export interface RunTimings {
  run: RunHeader;
  models: ModelTimings[];
  /** The keys of the planned models that have no result yet. */
  waiting?: string[];
}
