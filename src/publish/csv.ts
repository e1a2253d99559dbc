import { stringify } from "csv-stringify/sync";
import { printable } from "../lib/text.js";
import { dtypeOf, workloadId } from "../protocol/workloads.js";
import type { CoverageModel, PerformanceModel } from "./formats.js";
import { TextFile } from "./text-file.js";

type Value = string | number | boolean | null | undefined;

const MESSAGE_LENGTH = 500;
const FORMAT = { record_delimiter: "\r\n", quoted_match: /[;\t\n]/ };

/**
 * A spreadsheet runs text that starts with = + - or @, so that gets a leading apostrophe. So does
 * such text after a semicolon, tab or line break, where some locales start a new cell.
 */
export function csvRow(values: Value[]): string {
  const inert = (text: string): string =>
    printable(text, MESSAGE_LENGTH).replace(/(?<=^|[;\t\n])(?=[\s"]*[=+\-@])/g, "'");
  const fields = values.map((value) =>
    typeof value === "string" ? inert(value) : `${value ?? ""}`,
  );
  return stringify([fields], FORMAT);
}

export class CsvFile<Model extends { cells: readonly unknown[] }> {
  private readonly file: TextFile;
  private readonly readers: Columns<Model>[string][];

  constructor(path: string, columns: Columns<Model>) {
    this.file = new TextFile(path, csvRow(Object.keys(columns)));
    this.readers = Object.values(columns);
  }

  add(model: Model): void {
    for (const cell of model.cells) {
      this.file.write(csvRow(this.readers.map((read) => read(cell, model))));
    }
  }

  finish(): void {
    this.file.flush();
  }
}

type Columns<Model extends { cells: readonly unknown[] }> = Record<
  string,
  (cell: Model["cells"][number], model: Model) => Value
>;

const SPREAD_COLUMNS: Columns<CoverageModel | PerformanceModel> = {
  ranks: (cell) => cell.ranks ?? 1,
  parallel: (cell) => cell.parallel,
};

function cellColumns(backend: string): Columns<CoverageModel | PerformanceModel> {
  return {
    model: (_, model) => model.id,
    revision: (_, model) => model.revision,
    weights: (_, model) => model.weights,
    backend: () => backend,
    workload: (cell) => cell.workload,
    variant: (cell) => cell.variant,
    mode: (cell) => cell.mode,
    precision: (cell) => cell.precision,
  };
}

export function coverageColumns(backend: string): Columns<CoverageModel> {
  return {
    ...cellColumns(backend),
    status: (cell) => cell.status,
    reason: (cell) => cell.reason,
    stage: (cell) => cell.stage,
    error: (cell) => cell.error,
    limit: (cell) => cell.limit,
    flaky: (cell) => cell.flaky,
    known_failure: (cell) => cell.knownFailure,
    blamed_module: (cell, model) => (cell.status === "fail" ? model.blame?.module : undefined),
    blamed_op: (cell, model) => (cell.status === "fail" ? model.blame?.op : undefined),
    message: (cell) => cell.message,
    dtype: dtypeOf,
    ...SPREAD_COLUMNS,
  };
}

export function performanceColumns(backend: string, machine?: string): Columns<PerformanceModel> {
  return {
    ...cellColumns(backend),
    machine: () => machine,
    shape: (cell, model) => cell.shape ?? model.shape,
    dtype: (cell) => cell.dtype,
    first_ms: (cell) => cell.first.totalMs,
    first_compilations: (cell) => cell.first.compilations,
    steady_median_ms: (cell) => cell.steady.medianMs,
    steady_spread_ms: (cell) => cell.steady.spreadMs,
    items_per_second: (cell) => cell.steady.itemsPerSecond,
    recompilations: (cell) => cell.steady.recompilations,
    shape_change_ms: (cell) => cell.shapeChange?.totalMs,
    shape_change_compilations: (cell) => cell.shapeChange?.compilations,
    peak_memory_bytes: (cell) => cell.peakMemoryBytes,
    pytorch_cpu_ms: (cell, model) =>
      workloadId(cell) === workloadId(model.cells[0] ?? cell) ? model.cpuBaselineMs : undefined,
    ...SPREAD_COLUMNS,
    collective_bytes: (cell) => cell.collectives?.reduce((sum, { bytes }) => sum + bytes, 0),
  };
}
