// The work on one model: each case's reference, cells, second opinions, blame, graph and timings.

import { rm } from "node:fs/promises";
import { groupBy } from "../../lib/group.js";
import { orFailure, RunnerFailure } from "../../machine/failure.js";
import { plannedCells } from "../../protocol/cells.js";
import type { JobProgress } from "../../protocol/checker.js";
import { messageOf } from "../../protocol/errors.js";
import { portingList, type Survey } from "../../protocol/porting.js";
import type { CellResult, Result } from "../../protocol/results.js";
import { type CellKey, cellId } from "../../protocol/vocabulary.js";
import { type Case, casesOf, isOfCase, onOneRank, workloadId } from "../../protocol/workloads.js";
import { type CellOutcome, outcomeOf } from "../shared/outcome.js";
import { investigate } from "./blame.js";
import { CellExecutor } from "./cell-executor.js";
import { Controls } from "./control.js";
import { consultOracle, type Oracle } from "./oracle.js";
import { surveyCase, surveyUnported } from "./survey.js";
import { cellsToTime, timeCells } from "./timing.js";
import {
  compileKernel,
  compileLowered,
  compileWeightless,
  type Lowered,
  lower,
  lowerApart,
} from "./tpu-fit.js";
import type { ModelWorkspace } from "./workspace.js";

export type Findings = Pick<
  Result,
  | "info"
  | "slice"
  | "graph"
  | "blame"
  | "tpuCompile"
  | "cells"
  | "performance"
  | "missingOperators"
  | "porting"
> & {
  /** What a TPU's own functions would add to the forward pass's error. */
  functionError?: number;
};

const CALLED_ONCE = "a second call fails on PyTorch's own CPU, so only the first is checked";

const NOT_APPLICABLE: CellOutcome = {
  status: "skip",
  reason: "not-applicable",
  stage: "compile",
  outputs: [],
};

/** Why a planned cell is not attempted, if it is not. */
function obstacle(
  { batchBound, oneRankOnly, parallel }: Case,
  { mode }: CellKey,
): string | undefined {
  if (parallel && (oneRankOnly || batchBound)) return "This workload runs on one rank only.";
  if (parallel && mode === "export") return "PyTorch exports no model that is spread over ranks.";
  if (batchBound && mode !== "compile") return "Only torch.compile takes bounded dynamic shapes.";
  return undefined;
}

function oracleName(which: Case): string {
  return `${workloadId(onOneRank(which))} ${which.variant}`;
}

export class Cases {
  readonly findings: Findings = { tpuCompile: [], cells: [] };
  private readonly toTime = new Map<string, Oracle>();

  constructor(
    private readonly workspace: ModelWorkspace,
    private readonly onProgress: (progress: JobProgress) => void,
  ) {}

  async run(): Promise<void> {
    this.findings.slice = this.workspace.model.slice;
    const planned = plannedCells(this.workspace.settings);
    const cases = casesOf(this.workspace.settings);
    let unreached: CellOutcome | undefined;
    try {
      for (const alike of this.sharingOracles()) {
        const due = planned.filter((c) => alike.some((w) => isOfCase(c, w) && !obstacle(w, c)));
        if (due.length > 0) await this.checkCases(alike, due);
      }
      if (this.wantsTpuCompile && this.compilesFromConfig) {
        this.findings.tpuCompile = await compileWeightless(this.workspace);
      }
    } catch (error) {
      // Our own trouble must not erase a failure that was seen before it.
      if (
        this.workspace.signal.aborted ||
        !this.findings.cells.some(({ status }) => status === "fail")
      )
        throw error;
      unreached = {
        status: "error",
        reason: "environment",
        stage: "execute",
        message: messageOf(error),
        outputs: [],
      };
      this.workspace.artifacts.length = 0;
    }
    const results = new Map(this.findings.cells.map((cell) => [cellId(cell), cell]));
    this.findings.cells = planned.map((cell) => {
      const message = obstacle(cases.find((which) => isOfCase(cell, which)) as Case, cell);
      const instead = (!message && unreached) || { ...NOT_APPLICABLE, message };
      return results.get(cellId(cell)) ?? { ...cell, ...instead };
    });
  }

  get hasTimings(): boolean {
    return this.workspace.settings.performance && cellsToTime(this.findings.cells).length > 0;
  }

  /** Also for verdicts that were reused: timings never are. */
  async timeAll(): Promise<void> {
    const due = casesOf(this.workspace.settings).map((which) => {
      const cells = cellsToTime(this.findings.cells.filter((cell) => isOfCase(cell, which)));
      return { which, cells };
    });
    let done = 0;
    const onCell = ({ mode, precision }: CellKey): void => {
      const timed = done++ / due.flatMap(({ cells }) => cells).length;
      this.progress("execute", `timing ${mode} ${precision}`, timed);
    };
    for (const { which, cells } of due.filter(({ cells }) => cells.length > 0)) {
      const oracle = this.toTime.get(oracleName(which)) ?? (await orFailure(this.oracle(which)));
      if (!(oracle instanceof RunnerFailure)) await this.time(oracle.spread(which), cells, onCell);
    }
  }

  private sharingOracles(): [Case, ...Case[]][] {
    return groupBy(casesOf(this.workspace.settings), oracleName);
  }

  private get wantsTpuCompile(): boolean {
    return this.workspace.settings.tpuTargets.length > 0;
  }

  /** Whether a shrunken model or a slice fits a chip is of no interest. */
  private get compilesFromConfig(): boolean {
    return this.workspace.model.kind === "config" || this.workspace.model.slice !== undefined;
  }

  private progress(stage: JobProgress["stage"], detail: string, timed?: number): void {
    this.onProgress({ stage, detail, cellsDone: this.findings.cells.length, timed });
  }

  private oracle(which: Case): Promise<Oracle> {
    return consultOracle(this.workspace, onOneRank(which), (info) => {
      const { note } = this.workspace.model;
      this.findings.info ??= { ...info, notes: note ? [note, ...info.notes] : info.notes };
    });
  }

  private async checkCases(alike: [Case, ...Case[]], cells: CellKey[]): Promise<void> {
    const which = onOneRank(alike[0]);
    this.progress("reference", workloadId(which));
    const oracle = await orFailure(this.oracle(which));
    if (oracle instanceof RunnerFailure) {
      const outcome = outcomeOf(oracle, "host");
      this.findings.cells.push(...cells.map((cell) => ({ ...cell, ...outcome })));
      const isUnported = outcome.reason === "needs-porting";
      if (isUnported) this.note(await surveyUnported(this.workspace, which), [outcome]);
      return;
    }
    const { info } = this.findings;
    if (oracle.manifest.calls === 1 && which.steps !== 1 && !info?.notes.includes(CALLED_ONCE))
      info?.notes.push(CALLED_ONCE);
    for (const each of alike) {
      const own = cells.filter((cell) => isOfCase(cell, each));
      await this.checkCase(oracle.spread(each), own);
    }
    if (this.workspace.settings.performance) {
      const folder = await this.workspace.newFolder();
      this.toTime.set(oracleName(which), await oracle.withoutReferences(folder));
    }
    // A training step's references take gigabytes.
    if (oracle.folder.startsWith(this.workspace.folder))
      await rm(oracle.folder, { recursive: true });
  }

  private async checkCase(oracle: Oracle, cells: CellKey[]): Promise<void> {
    const [which, { info }] = [oracle.case, this.findings];
    const executor = new CellExecutor(this.workspace, oracle);
    const controls = new Controls(executor);
    const results: CellResult[] = [];
    for (const cell of cells) {
      this.progress("execute", `${cell.mode} ${cell.precision}`);
      const result = { ...cell, ...(await controls.applyTo(cell, await executor.run(cell))) };
      results.push(result);
      this.findings.cells.push(result);
    }
    this.note({ porting: [], missingOperators: [...executor.missingOperators] });
    this.note(await surveyCase(executor, results), results);
    this.findings.functionError ??= await oracle.functionError();
    chargeExport(results);
    await this.captureGraph(executor, results);
    for (const kernel of executor.kernels.values()) {
      const note = `the precision of the kernel ${kernel.name} stops at ${kernel.precision}`;
      if (kernel.precision && kernel.precision !== "highest" && !info?.notes.includes(note))
        info?.notes.push(note);
      this.findings.tpuCompile.push(...(await compileKernel(this.workspace, which, kernel)));
    }
    await this.followUp(oracle, results);
  }

  private note(survey: Survey | undefined, cells: Pick<CellResult, "porting">[] = []): void {
    const { findings } = this;
    const surveyed = [...(findings.porting ?? []), ...(survey?.porting ?? [])];
    const porting = [...surveyed, ...cells.flatMap((cell) => cell.porting ?? [])];
    if (porting.length > 0) findings.porting = portingList(porting);
    const missing = [...(findings.missingOperators ?? []), ...(survey?.missingOperators ?? [])];
    if (missing.length > 0) findings.missingOperators = [...new Set(missing)];
  }

  private async captureGraph(executor: CellExecutor, results: CellResult[]): Promise<void> {
    const { compilesFrom, batchBound, parallel } = executor.oracle.case;
    if (parallel) return executor.stop();
    const compilable = compilesFrom !== "never" && !batchBound;
    const forTpu = this.wantsTpuCompile && compilable && !this.compilesFromConfig;
    const exports = results.filter(({ mode }) => mode === "export");
    const worthKeeping = exports.length > 0 || results.some(({ status }) => status === "fail");
    if (!forTpu && (this.findings.graph || !worthKeeping)) return executor.stop();

    this.progress("export", "StableHLO");
    const lowered = await this.lowered(executor);
    const { reply, file } = lowered;
    if (!this.findings.graph && !(reply instanceof RunnerFailure)) {
      this.findings.graph = reply.graph;
      if (!reply.notLowered)
        this.workspace.artifacts.push({ kind: "stablehlo", name: "graph.mlir", path: file });
    }
    if (forTpu) this.findings.tpuCompile.push(...(await compileLowered(this.workspace, lowered)));
  }

  private async lowered(executor: CellExecutor): Promise<Lowered> {
    const { workspace } = this;
    if (workspace.settings.backend === "tpu") {
      await executor.stop();
      return lowerApart(workspace, executor.oracle);
    }
    return lower(workspace, executor.group(), executor.oracle).finally(() => executor.stop());
  }

  /** Runs each failure again in a fresh process, and looks for its cause. */
  private async followUp(oracle: Oracle, results: CellResult[]): Promise<void> {
    const executor = new CellExecutor(this.workspace, oracle, true);
    for (const cell of results.filter(({ status }) => status === "fail")) {
      this.progress("execute", `confirming ${cell.mode} ${cell.precision}`);
      const { status, reason, stage, message, error } = await executor.run(cell);
      cell.confirmation = { status, reason, stage, message, error };
      // A second attempt that our own trouble cut short says nothing.
      if (reason !== cell.reason && reason !== "environment") cell.flaky = true;
    }
    const blame = await investigate(executor, results, !this.findings.blame);
    this.findings.blame ??= blame;
    await executor.stop();
  }

  private async time(
    oracle: Oracle,
    cells: CellKey[],
    onCell: (cell: CellKey) => void,
  ): Promise<void> {
    const compiled = this.findings.tpuCompile.find(
      (c) => workloadId(c) === workloadId(oracle.case) && c.estimates,
    );
    const flops = this.compilesFromConfig ? undefined : compiled?.estimates?.flops;
    const timed = await timeCells(this.workspace, oracle, cells, flops, onCell);
    const earlier = this.findings.performance;
    if (!earlier) this.findings.performance = timed;
    earlier?.cells.push(...timed.cells);
    earlier?.untimed?.push(...(timed.untimed ?? []));
  }
}

/** An exported graph that is wrong where the eager model is right went wrong in being exported. */
function chargeExport(results: CellResult[]): void {
  for (const cell of results.filter((c) => c.mode === "export" && c.reason === "mismatch")) {
    const eager = results.filter(
      (c) => c.precision === cell.precision && c.mode !== "export" && c.mode !== "compile",
    );
    if (eager.some(({ status }) => status === "pass")) cell.stage = "export";
  }
}
