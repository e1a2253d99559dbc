import { groupBy } from "../lib/group.js";
import { modelVerdict } from "../protocol/cells.js";
import { isOperator } from "../protocol/operators.js";
import { spreadId } from "../protocol/parallel.js";
import { wholeStatus } from "../protocol/slice.js";
import {
  MODES,
  PRECISIONS,
  STAGES,
  type Stage,
  type Status,
  TPU_TARGETS,
  type TpuTarget,
} from "../protocol/vocabulary.js";
import type { CoverageModel, Tally, Totals } from "./formats.js";
import { emptyTally, sumOf } from "./tally.js";

const GRAVEST_FIRST: readonly Status[] = ["fail", "error", "pass", "skip"];

class Tallies {
  private readonly byName = new Map<string, Tally>();

  of(name: string): Tally {
    const tally = this.byName.get(name) ?? emptyTally();
    this.byName.set(name, tally);
    return tally;
  }

  all(): Tally[] {
    return [...this.byName.values()];
  }
}

export function failsOnlyAsKnown(model: Pick<CoverageModel, "status" | "cells">): boolean {
  return (
    model.status === "fail" &&
    model.cells.every((cell) => cell.status !== "fail" || cell.knownFailure !== undefined)
  );
}

/** A model counts once for a target, however many of its graphs and kernels were compiled. */
export function statusByTarget({ tpuCompile }: CoverageModel): [TpuTarget, Status][] {
  const order = ["fail", "error", "skip"] as const;
  return groupBy(tpuCompile, ({ target }) => target).map((compiled) => [
    compiled[0].target,
    order.find((each) => compiled.some(({ status }) => status === each)) ?? "pass",
  ]);
}

/** Counts a run one model at a time. */
export class TotalsCounter {
  private readonly main = new Tallies();
  private readonly architectures = new Tallies();
  private readonly stages = new Tallies();
  private readonly spreads = new Map<string, NonNullable<Totals["byParallelism"]>[number]>();
  private noResult = 0;
  private knownFailures = 0;

  add(model: CoverageModel): void {
    const status = wholeStatus(model);
    this.main.of(isOperator(model) ? "operators" : "models")[status] += 1;
    if (isOperator(model)) return;
    this.main.of(model.weights)[model.status] += 1;
    this.main.of("downloads")[status] += model.downloads ?? 0;
    if (model.info) this.architectures.of(model.info.architecture)[status] += 1;
    const stage = status === model.status ? (model.stage ?? "execute") : "triage";
    if (status !== "pass") this.stages.of(stage)[status] += 1;
    if (model.noResult) this.noResult += 1;
    if (failsOnlyAsKnown(model)) this.knownFailures += 1;
    for (const [target, compiled] of statusByTarget(model)) this.main.of(target)[compiled] += 1;
    for (const cell of model.cells) {
      this.main.of("cells")[cell.status] += 1;
      this.main.of(`${cell.mode} ${cell.precision}`)[cell.status] += 1;
    }
    for (const cells of groupBy(model.cells, spreadId)) this.addSpread(cells, model);
  }

  private addSpread(
    cells: [CoverageModel["cells"][number], ...CoverageModel["cells"]],
    { weights }: CoverageModel,
  ): void {
    const [{ parallel, ranks }] = cells;
    if (!parallel || !ranks) return;
    const row = this.spreads.get(parallel) ?? {
      parallel,
      ranks,
      models: emptyTally(),
      cells: emptyTally(),
    };
    this.spreads.set(parallel, row);
    row.models[wholeStatus({ ...modelVerdict(cells), weights })] += 1;
    for (const { status } of cells) row.cells[status] += 1;
  }

  totals(): Totals {
    const { main, noResult, knownFailures } = this;
    const grid = MODES.flatMap((mode) =>
      PRECISIONS.map((precision) => ({ mode, precision, cells: main.of(`${mode} ${precision}`) })),
    );
    const targets = TPU_TARGETS.map((target) => ({ target, models: main.of(target) }));
    return {
      models: main.of("models"),
      operators: sumOf(main.of("operators")) > 0 ? main.of("operators") : undefined,
      noResult,
      knownFailures,
      trained: main.of("trained"),
      sliced: sumOf(main.of("sliced")) > 0 ? main.of("sliced") : undefined,
      synthetic: main.of("synthetic"),
      unknownWeights: main.of("unknown"),
      architectures: this.architectureTally(),
      downloads: main.of("downloads"),
      cells: main.of("cells"),
      byModeAndPrecision: grid.filter(({ cells }) => sumOf(cells) > 0),
      byParallelism: this.spreads.size > 0 ? [...this.spreads.values()] : undefined,
      funnel: this.funnel(),
      tpuCompile: targets.filter(({ models }) => sumOf(models) > 0),
    };
  }

  private architectureTally(): Tally {
    const tally = emptyTally();
    for (const models of this.architectures.all()) {
      tally[GRAVEST_FIRST.find((status) => models[status] > 0) ?? "skip"] += 1;
    }
    return tally;
  }

  private funnel(): Totals["funnel"] {
    let remaining = sumOf(this.main.of("models"));
    return STAGES.map((stage: Stage) => {
      const step = { stage, reached: remaining, stopped: this.stages.of(stage) };
      remaining -= sumOf(step.stopped);
      return step;
    });
  }
}
