import { describeMachine } from "../compare/conditions.js";
import type { RunTimings } from "../compare/timings.js";
import {
  FORMAT_VERSION,
  headerOf,
  type PlannedResult,
  timedModel,
  timingsOfModel,
} from "../compare/views.js";
import { shortened } from "../lib/text.js";
import type { Run } from "../protocol/results.js";
import { cellId } from "../protocol/vocabulary.js";
import { workloadId } from "../protocol/workloads.js";
import type { Store } from "../store/store.js";
import { CsvFile, performanceColumns } from "./csv.js";
import type { ReportFolder } from "./folder.js";
import type { PerformanceModel, PerformanceReport } from "./formats.js";
import type { History } from "./history.js";
import { performanceNotes } from "./notes.js";
import type { PerformancePage, PerformanceRow } from "./page-data.js";
import { emptyTally } from "./tally.js";
import { ModelsJson } from "./text-file.js";
import { MeanRatios, withRatios } from "./timing-ratios.js";

/** Writes the performance report in one pass over a run's results. */
export class PerformanceWriter {
  private readonly head: Pick<PerformanceReport, "run" | "notes">;
  private readonly json: ModelsJson;
  private readonly csv: CsvFile<PerformanceModel>;
  private readonly timings: RunTimings;
  private readonly rows: PerformanceRow[] = [];
  private readonly cellIds: string[] = [];
  private readonly notMeasured: PerformanceReport["notMeasured"] = [];
  private readonly counts = { timedModels: 0, timedCells: 0, recompiledCells: 0 };
  private readonly speedups = new MeanRatios();
  private readonly costs = new MeanRatios();

  constructor(
    private readonly store: Store,
    run: Run,
    private readonly folder: ReportFolder,
  ) {
    const { probes: _probes, ...withoutProbes } = run;
    this.head = { run: withoutProbes, notes: performanceNotes(run) };
    const head = { formatVersion: FORMAT_VERSION, report: "performance", ...this.head };
    this.json = new ModelsJson(folder.path("performance.json"), head);
    const columns = performanceColumns(
      run.backend,
      run.conditions && describeMachine(run.conditions),
    );
    this.csv = new CsvFile(folder.path("performance.csv"), columns);
    this.timings = { run: headerOf(run), models: [], waiting: [] };
  }

  /** Whether the model had anything to report. */
  add(result: PlannedResult): boolean {
    const timed = timedModel(result);
    if (!timed) {
      const { id, key, status, reason, noResult } = result;
      if (noResult) this.timings.waiting?.push(key);
      this.notMeasured.push({ id, key, status, reason, noResult });
      return false;
    }
    const profiles = result.artifacts.filter((artifact) => artifact.kind === "profile");
    const model: PerformanceModel = {
      ...timed,
      weights: result.weights,
      architecture: result.info?.architecture,
      parameters: result.info?.parameters,
      cells: withRatios(timed, result.cells),
      artifacts: this.folder.copyArtifacts(this.store, profiles),
    };
    const json = JSON.stringify(model);
    this.json.add(json);
    this.csv.add(model);
    this.timings.models.push(timingsOfModel(timed));
    this.rows.push(this.rowOf(model, this.folder.addModel(json)));
    this.count(model);
    return true;
  }

  async finish(history: History): Promise<void> {
    const totals = {
      ...this.counts,
      speedupOverStrict: this.speedups.means(),
      costOverMedium: this.costs.means(),
    };
    this.json.finish({ notMeasured: this.notMeasured, totals });
    this.csv.finish();

    const notMeasured = emptyTally();
    for (const { status } of this.notMeasured) notMeasured[status] += 1;
    const previous = history.previous((run) => run.settings.performance);
    const page: PerformancePage = {
      ...this.head,
      ...history.standing(),
      totals,
      notMeasured,
      noResult: this.notMeasured.filter((model) => model.noResult).length,
      cells: this.cellIds,
      rows: this.rows,
      runs: await history.publish(
        "performance",
        this.folder,
        JSON.stringify(this.timings),
        previous,
      ),
      previousRun: previous?.id,
    };
    this.folder.writePage(page);
  }

  private count({ cells }: PerformanceModel): void {
    if (cells.length > 0) this.counts.timedModels += 1;
    for (const cell of cells) {
      this.counts.timedCells += 1;
      if (cell.steady.recompilations > 0) this.counts.recompiledCells += 1;
      this.speedups.add(cell, cell.speedupOverStrict);
      this.costs.add(cell, cell.costOverMedium);
    }
  }

  private rowOf(model: PerformanceModel, file: number): PerformanceRow {
    const cells: PerformanceRow["cells"] = {};
    for (const cell of model.cells) {
      const { first, steady, shapeChange } = cell;
      if (!this.cellIds.includes(cellId(cell))) this.cellIds.push(cellId(cell));
      cells[this.cellIds.indexOf(cellId(cell))] = [
        shortened(first.totalMs),
        shortened(steady.medianMs),
        shortened(steady.spreadMs / 2),
        shapeChange ? shortened(shapeChange.totalMs) : null,
      ];
    }
    const labels = [
      model.cells.some((cell) => cell.steady.recompilations > 0) && "recompiled",
      (model.weights === "synthetic" || model.weights === "sliced") && model.weights,
    ];
    return {
      id: model.id,
      key: model.key,
      file,
      architecture: model.architecture,
      shapes: Object.fromEntries(
        model.cells.map((cell) => [workloadId(cell), cell.shape ?? model.shape]),
      ),
      labels: labels.filter((label) => label !== false),
      cells,
      hbm: model.tpuCompile.flatMap(({ target, hbmBytes, hbmCapacityBytes }) =>
        hbmBytes === undefined ? [] : [[target, hbmBytes, hbmCapacityBytes]],
      ),
    };
  }
}
