// The work on one operator: each cell's samples, then a second opinion and a script for each fault.
import { groupBy } from "../../lib/group.js";
import { RunnerFailure } from "../../machine/failure.js";
import { plannedCells } from "../../protocol/cells.js";
import type { JobProgress } from "../../protocol/checker.js";
import type { OperatorSpec } from "../../protocol/job.js";
import { distinctFaults } from "../../protocol/operators.js";
import type { CellResult, Result } from "../../protocol/results.js";
import type { OperatorCase, Reply } from "../../protocol/runner.js";
import { type CellKey, isTraced } from "../../protocol/vocabulary.js";
import { type Case, casesOf, isOfCase, operatorPassOf } from "../../protocol/workloads.js";
import { type CellOutcome, outcomeOf } from "../shared/outcome.js";
import type { Workspace } from "../shared/workspace.js";
import { Reproducers } from "./reproducers.js";
import { costsItsProcess, SampleExecutor } from "./sample-executor.js";
import { cellOutcome, faultsAmong, notApplicable, type Shown, type Tried } from "./summary.js";

/** A new process takes seconds, and some entries have hundreds of samples that fail alike. */
const MOST_RESTARTS = 12;

export type Findings = Pick<Result, "cells" | "aten">;

/** Tracing a call costs a hundred times as much as making it. */
const TRACED_SAMPLES_OF_A_KIND = 3;

export class OperatorCells {
  private readonly findings: Findings = { cells: [] };
  private readonly executor: SampleExecutor;
  private readonly reproducers: Reproducers;

  constructor(
    private readonly workspace: Workspace<OperatorSpec>,
    private readonly onProgress: (progress: JobProgress) => void,
  ) {
    this.executor = new SampleExecutor(workspace);
    this.reproducers = new Reproducers(workspace);
  }

  async run(): Promise<Findings> {
    const { settings } = this.workspace;
    const planned = plannedCells(settings);
    for (const which of casesOf(settings)) {
      await this.checkCase(
        which,
        planned.filter((cell) => isOfCase(cell, which)),
      );
    }
    await this.executor.stop();
    await this.reproducers.keep();
    return this.findings;
  }

  private async checkCase({ workload, dtype, parallel }: Case, cells: CellKey[]): Promise<void> {
    const settle = (outcome: CellOutcome): void =>
      void this.findings.cells.push(...cells.map((cell) => ({ ...cell, ...outcome })));
    const pass = operatorPassOf(workload);
    if (parallel) return settle(notApplicable("An operator is checked on one rank."));
    if (!pass) return settle(notApplicable(`The workload ${workload} is only for models.`));

    const { attention = "default", inputs } = this.workspace.settings;
    const { name } = this.workspace.job.subject.source;
    const which = { name, backward: pass === "backward", dtype, attention, seed: inputs.seed };
    const listed = await this.executor.list(which);
    if (listed instanceof RunnerFailure) return settle(outcomeOf(listed, "host"));
    this.findings.aten = listed.aten;

    const done: [CellKey, Tried[]][] = [];
    for (const cell of cells) {
      const cellsDone = this.findings.cells.length + done.length;
      this.onProgress({ stage: "execute", detail: `${cell.mode} ${cell.precision}`, cellsDone });
      done.push([cell, await this.trySamples(which, cell, listed.samples)]);
    }
    for (const [cell, tried] of done) {
      const faults = faultsAmong(tried);
      const second = await this.followUp(which, cell, faults);
      this.findings.cells.push({ ...cell, ...cellOutcome(tried, faults), ...second });
    }
  }

  private async trySamples(
    which: OperatorCase,
    cell: CellKey,
    samples: Reply<"listSamples">["samples"],
  ): Promise<Tried[]> {
    const all = samples.map((sample, position) => ({ ...sample, position }));
    const tried: Tried[] = [];
    let due = isTraced(cell.mode) ? someOfEachKind(all, TRACED_SAMPLES_OF_A_KIND) : all;
    for (let sample = due.shift(); sample; sample = due.shift()) {
      const { kind, position } = sample;
      const outcome = await this.executor.run(which, position, cell);
      tried.push({ ...sample, outcome });
      // The others might each take as long.
      if (outcome.signal === "SIGKILL") break;
      if (!costsItsProcess(outcome)) continue;
      const costly = tried.filter((each) => each.kind === kind && costsItsProcess(each.outcome));
      if (costly.length === MOST_RESTARTS) due = someOfEachKind(due, MOST_RESTARTS);
    }
    return tried;
  }

  /** The deciding sample runs again alone, and so does each one that has no script yet. */
  private async followUp(
    which: OperatorCase,
    cell: CellKey,
    faults: Shown[],
  ): Promise<Pick<CellResult, "confirmation" | "flaky">> {
    let confirmation: CellResult["confirmation"];
    for (const fault of distinctFaults(faults)) {
      const again = async (folder?: string): Promise<boolean> => {
        // On a TPU, one job has one chip.
        await this.executor.stop();
        const fresh = new SampleExecutor(this.workspace, true);
        const { status, reason, stage, message, error } = await fresh
          .run(which, fault.position, cell, folder)
          .finally(() => fresh.stop());
        confirmation ??= { status, reason, stage, message, error };
        return reason === fault.reason;
      };
      if (!this.reproducers.scriptOf(cell, fault)) await this.reproducers.add(cell, fault, again);
      else if (!confirmation) await again();
      fault.script = this.reproducers.scriptOf(cell, fault);
    }
    // A second attempt that our own trouble cut short says nothing.
    const repeats = [faults[0]?.reason, "environment"].includes(confirmation?.reason);
    return { confirmation, flaky: repeats ? undefined : true };
  }
}

/** From the first of each kind to the last. */
function someOfEachKind<T extends { kind: string }>(samples: T[], most: number): T[] {
  return groupBy(samples, ({ kind }) => kind).flatMap((group) => {
    const step = (group.length - 1) / (most - 1);
    const places = Array.from({ length: most }, (_, n) => Math.round(n * step));
    return group.filter((_, place) => places.includes(place));
  });
}
