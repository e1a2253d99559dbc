import { compact, expand } from "../compare/compact-snapshot.js";
import { type Comparison, compareRuns, isNews } from "../compare/compare.js";
import type { RunSnapshot } from "../compare/snapshot.js";
import {
  FORMAT_VERSION,
  headerOf,
  type PlannedResult,
  plannedResults,
  snapshotOfModel,
} from "../compare/views.js";
import { plannedCells } from "../protocol/cells.js";
import { CHECK_NAMES, CHECKS } from "../protocol/checks.js";
import { isOperator } from "../protocol/operators.js";
import type { Run } from "../protocol/results.js";
import { cellId } from "../protocol/vocabulary.js";
import type { Store } from "../store/store.js";
import { BugReports } from "./bug-reports.js";
import { coverageRow, levelsOf } from "./coverage-row.js";
import { CsvFile, coverageColumns } from "./csv.js";
import { FixList } from "./fix-next.js";
import type { ReportFolder } from "./folder.js";
import type { CoverageModel, CoverageReport, Fix } from "./formats.js";
import type { History } from "./history.js";
import { JunitFile } from "./junit.js";
import { markdownSummary } from "./markdown.js";
import { coverageNotes } from "./notes.js";
import { OperatorCoverage } from "./operator-coverage.js";
import type { CoveragePage, CoverageRow, OperatorRow } from "./page-data.js";
import { ModelsJson } from "./text-file.js";
import { TotalsCounter } from "./totals.js";

const CHANGES_ON_FIRST_SCREEN = 6;

function changesOf(comparison: Comparison): CoverageReport["changes"] {
  const changed = comparison.models.map(({ key, change, cells }) => ({
    key,
    change,
    drift: cells.some((cell) => cell.drift),
  }));
  const operators = changed.filter(isOperator);
  return {
    since: comparison.before.id,
    cells: comparison.cellCounts,
    models: changed.filter((each) => !isOperator(each)),
    operators: operators.length > 0 ? operators : undefined,
  };
}

/** Writes the coverage report in one pass over a run's results. */
export class CoverageWriter {
  private readonly json: ModelsJson;
  private readonly junit: JunitFile;
  private readonly csv: CsvFile<CoverageModel>;
  private readonly counter = new TotalsCounter();
  private readonly fixes = new FixList();
  private readonly operators = new OperatorCoverage();
  private readonly operatorChecks: CoverageModel[] = [];
  private readonly bugs: BugReports;
  private readonly snapshot: RunSnapshot;
  private readonly rows = new Map<string, CoverageRow>();
  private readonly cellIds: string[];

  constructor(
    private readonly store: Store,
    private readonly run: Run,
    private readonly folder: ReportFolder,
  ) {
    const notes = coverageNotes(run);
    const head = { formatVersion: FORMAT_VERSION, report: "coverage", run, notes };
    this.json = new ModelsJson(folder.path("coverage.json"), head);
    this.junit = new JunitFile(folder.path("junit.xml"), run);
    this.csv = new CsvFile(folder.path("coverage.csv"), coverageColumns(run.backend));
    this.bugs = new BugReports(store, run, folder);
    this.snapshot = { run: headerOf(run), models: [] };
    this.cellIds = plannedCells(run.settings).map(cellId);
  }

  add(result: PlannedResult, measured: boolean): void {
    const model = this.withoutTimings(result);
    const json = JSON.stringify(model);
    if (isOperator(model)) this.operatorChecks.push(model);
    else this.json.add(json);
    const file = this.folder.addModel(json);
    this.junit.add(model);
    this.csv.add(model);
    this.counter.add(model);
    this.bugs.add(model, this.fixes.add(result));
    this.snapshot.models.push(snapshotOfModel(model));
    this.rows.set(model.key, {
      ...coverageRow(model, this.cellIds, file),
      operators: this.operators.add(result),
      measured: measured || undefined,
    });
  }

  async finish(history: History, baseline: RunSnapshot | undefined): Promise<void> {
    const { run, folder, snapshot } = this;
    const previous = baseline ? undefined : history.previous();
    const before = previous ? expand(JSON.parse(history.digest("coverage", previous))) : baseline;
    const comparison = before && compareRuns(before, snapshot);
    const totals = this.counter.totals();
    const fixNext = this.fixes
      .ranked(this.operators)
      .map((fix) => ({ ...fix, bugReport: this.bugs.write(fix) }));
    const operators = this.operators.ranked();
    const notes = coverageNotes(run);

    const changes = comparison && changesOf(comparison);
    this.json.finish({ totals, fixNext, operators, operatorChecks: this.operatorChecks, changes });
    this.junit.finish();
    this.csv.finish();
    const summary = markdownSummary({ run, notes, totals, fixNext }, snapshot.models, comparison);
    folder.writeText("summary.md", summary);

    const runs = await history.publish(
      "coverage",
      folder,
      JSON.stringify(compact(snapshot)),
      previous,
    );
    if (baseline) folder.writeData("baseline", JSON.stringify(compact(baseline)));
    this.annotateRows(fixNext, comparison);
    const changed = comparison?.models.filter(isNews) ?? [];
    const page: CoveragePage = {
      ...history.standing(),
      run,
      notes,
      totals,
      operators,
      operatorSets: this.operators.setsWithin(operators),
      runs,
      checks: CHECK_NAMES.flatMap((name) => {
        const { page } = CHECKS[name];
        return page ? { ...page, results: [...plannedResults(this.store, run, name)] } : [];
      }),
      cells: this.cellIds,
      rows: [...this.rows.values()].filter((row) => !isOperator(row)),
      operatorRows: this.operatorChecks.map((operator) => this.operatorRow(operator)),
      fixNext: fixNext.map(({ models, ...fix }) => ({ ...fix, affects: models.length })),
      comparison: comparison && {
        ...comparison,
        models: changed.slice(0, CHANGES_ON_FIRST_SCREEN),
        changedModels: changed.length,
        file: runs.find((other) => other.id === previous?.id)?.file ?? "baseline",
      },
    };
    folder.writePage(page);
  }

  private operatorRow(operator: CoverageModel): OperatorRow {
    const { key, aten = [] } = operator;
    const row = this.rows.get(key) as CoverageRow;
    return {
      ...row,
      aten,
      levels: levelsOf(operator),
      dependents: this.operators.dependents(aten),
    };
  }

  private withoutTimings(result: PlannedResult): CoverageModel {
    const {
      durationMs: _duration,
      performance: _timings,
      awaitsTimings: _due,
      blame,
      ...model
    } = result;
    const artifacts = result.artifacts.filter((artifact) => artifact.kind !== "profile");
    const published = this.folder.copyArtifacts(this.store, artifacts);
    return {
      ...model,
      blame: blame && withoutDuration(blame),
      tpuCompile: result.tpuCompile.map(({ estimates: _estimates, ...compile }) => compile),
      cells: result.cells.map(withoutDuration),
      artifacts: published,
      reproducer: this.folder.archiveReproducer(published),
    };
  }

  private annotateRows(fixNext: readonly Fix[], comparison: Comparison | undefined): void {
    for (const [position, fix] of fixNext.entries()) {
      for (const key of [...fix.models, ...(fix.operators ?? [])]) {
        const row = this.rows.get(key);
        if (row) row.fixes = [...(row.fixes ?? []), position];
      }
    }
    for (const { key, change, cells, noResult } of comparison?.models ?? []) {
      const row = this.rows.get(key);
      if (row && cells.length > 0 && !noResult)
        row.change = change === "unchanged" ? "drift" : change;
    }
  }
}

function withoutDuration<T extends { durationMs?: number }>(timed: T): Omit<T, "durationMs"> {
  const { durationMs: _duration, ...rest } = timed;
  return rest;
}
