import { isBlocked } from "../protocol/cells.js";
import { isOperator } from "../protocol/operators.js";
import { conditionDifferences, type Difference, verdictObstacle } from "./conditions.js";
import {
  type CellSnapshot,
  type ModelPair,
  type ModelSnapshot,
  pairModels,
  type RunHeader,
  type RunSnapshot,
} from "./snapshot.js";

/** Gravest first. `unjudged`: the cell lost its verdict, or lacks one for a new cause. */
export const CHANGES = [
  "regressed",
  "unjudged",
  "missing",
  "failing-differently",
  "new",
  "fixed",
  "still-failing",
  "not-comparable",
  "unchanged",
] as const;
export type Change = (typeof CHANGES)[number];

const DRIFT_FACTOR = 3;
/** About one float32 rounding: below it, an error's growth means nothing. */
const DRIFT_FLOOR = 1e-7;

export interface CellChange {
  id: string;
  change: Change;
  before?: CellSnapshot;
  after?: CellSnapshot;
  /** Still passes, with severalfold the error. */
  drift?: boolean;
}

export interface ModelChange {
  id: string;
  key: string;
  /** The gravest change among its cells, but `fixed` only if it now passes. */
  change: Change;
  /** The earlier run judged none of its cells, or lacks it. */
  isNew: boolean;
  /** The later run has not reached it. */
  noResult?: boolean;
  message?: string;
  blame?: string;
  differences: Difference[];
  /** Only the cells that changed, still fail or drifted. */
  cells: CellChange[];
}

export interface Comparison {
  before: RunHeader;
  after: RunHeader;
  /** Why no cell is comparable. */
  obstacle?: string;
  differences: Difference[];
  cellCounts: Record<Change, number>;
  /** Of the models in `models`. */
  modelCounts: Record<Change, number>;
  operatorCounts: Record<Change, number>;
  /** Operators too, gravest first. One with nothing to tell is left out. */
  models: ModelChange[];
}

export function hasVerdict(cell: CellSnapshot): boolean {
  return cell.status === "pass" || cell.status === "fail";
}

/** A lost job, or a broken machine, is never a state of the model that a baseline could accept. */
function hasNewTrouble(before: CellSnapshot, after: CellSnapshot): boolean {
  if (after.reason === "lost" || after.reason === "environment") return true;
  return (after.status === "error" || isBlocked(after)) && after.reason !== before.reason;
}

export function classifyCell(
  before: CellSnapshot | undefined,
  after: CellSnapshot | undefined,
  comparable = true,
): Change {
  if (!comparable) return "not-comparable";
  if (!after) return "missing";
  if (!before) return "new";
  if (!hasVerdict(before) && hasVerdict(after)) return "new";
  if (!hasVerdict(before)) return hasNewTrouble(before, after) ? "unjudged" : "unchanged";
  if (!hasVerdict(after)) return "unjudged";
  if (before.status === "pass") return after.status === "pass" ? "unchanged" : "regressed";
  if (after.status === "pass") return "fixed";
  const isAsBefore = after.faults
    ? after.faults.every((fault) => before.faults?.includes(fault))
    : before.reason === after.reason;
  return isAsBefore ? "still-failing" : "failing-differently";
}

function drifted(before?: CellSnapshot, after?: CellSnapshot): boolean {
  if (before?.status !== "pass" || after?.status !== "pass") return false;
  if (before.error === undefined || after.error === undefined) return false;
  return after.error > DRIFT_FLOOR && after.error >= DRIFT_FACTOR * before.error;
}

function compareCells(pair: ModelPair<ModelSnapshot>, comparable: boolean): CellChange[] {
  const earlier = new Map(pair.before?.cells.map((cell) => [cell.id, cell]));
  const cells = (pair.after?.cells ?? []).map((after): CellChange => {
    const before = earlier.get(after.id);
    earlier.delete(after.id);
    const cell = { id: after.id, change: classifyCell(before, after, comparable), before, after };
    return comparable && drifted(before, after) ? { ...cell, drift: true } : cell;
  });
  for (const before of earlier.values()) {
    cells.push({ id: before.id, change: classifyCell(before, undefined, comparable), before });
  }
  return cells;
}

function modelDifferences({ before, after }: ModelPair<ModelSnapshot>): Difference[] {
  const [was, is] = [before?.slice ?? "whole", after?.slice ?? "whole"];
  const slice = before && after && was !== is ? [{ what: "slice", before: was, after: is }] : [];
  const hashes = (["revision", "graph"] as const).flatMap((what) => {
    const [was, is] = [before?.[what], after?.[what]];
    if (!was || !is || was === is) return [];
    return [{ what, before: was.slice(0, 12), after: is.slice(0, 12) }];
  });
  return [...slice, ...hashes];
}

function changeOf(cells: readonly CellChange[], after: ModelSnapshot | undefined): Change {
  const gravest = CHANGES.find((change) => cells.some((cell) => cell.change === change));
  if (gravest !== "fixed" || after?.status === "pass") return gravest ?? "unchanged";
  return after?.status === "fail" ? "still-failing" : "unjudged";
}

/** False for a model that only goes on failing as it did. */
export function isNews(model: ModelChange): boolean {
  return model.change !== "still-failing" || model.cells.some(({ change }) => change === "fixed");
}

function tally(
  changes: Iterable<{ change: Change }>,
  counts = noChanges(),
): Record<Change, number> {
  for (const { change } of changes) counts[change] += 1;
  return counts;
}

function noChanges(): Record<Change, number> {
  return Object.fromEntries(CHANGES.map((change) => [change, 0])) as Record<Change, number>;
}

export function hasNewFailure(model: ModelChange): boolean {
  return model.cells.some((cell) => cell.change === "new" && cell.after?.status === "fail");
}

function rank(model: ModelChange): number {
  // A failure seen for the first time stands right after the regressions.
  if (model.change !== "regressed" && hasNewFailure(model)) return 0.5;
  return CHANGES.indexOf(model.change);
}

export function compareRuns(before: RunSnapshot, after: RunSnapshot): Comparison {
  const obstacle = verdictObstacle(before.run, after.run);
  const cellCounts = noChanges();
  const models: ModelChange[] = [];

  for (const pair of pairModels(before.models, after.models)) {
    const all = compareCells(pair, obstacle === undefined);
    tally(all, cellCounts);
    const cells = all.filter((cell) => cell.change !== "unchanged" || cell.drift);
    const differences = modelDifferences(pair);
    const model = pair.after ?? pair.before;
    if (obstacle || !model || cells.length + differences.length === 0) continue;
    models.push({
      id: model.id,
      key: model.key,
      change: changeOf(cells, pair.after),
      isNew: !pair.before?.cells.some(hasVerdict),
      noResult: pair.after?.noResult,
      message: pair.after?.message,
      blame: pair.after?.blame,
      differences,
      cells,
    });
  }

  return {
    before: before.run,
    after: after.run,
    obstacle,
    differences: conditionDifferences(before.run, after.run),
    cellCounts,
    modelCounts: tally(models.filter((each) => !isOperator(each))),
    operatorCounts: tally(models.filter(isOperator)),
    models: models.sort((a, b) => rank(a) - rank(b)),
  };
}
