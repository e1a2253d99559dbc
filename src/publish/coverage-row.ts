import { groupBy } from "../lib/group.js";
import { oneLine, shortened } from "../lib/text.js";
import { isBlocked, modelVerdict } from "../protocol/cells.js";
import { isOperator } from "../protocol/operators.js";
import { cellId } from "../protocol/vocabulary.js";
import type { CoverageModel } from "./formats.js";
import type { CoverageRow, Level, OperatorRow } from "./page-data.js";
import { failsOnlyAsKnown, statusByTarget } from "./totals.js";

function labelsOf(model: CoverageModel): string[] {
  const { cells } = model;
  const labels = {
    "no result": model.noResult,
    known: failsOnlyAsKnown(model),
    "unexpected pass": cells.some((cell) => cell.status === "pass" && cell.knownFailure),
    flaky: cells.some((cell) => cell.flaky),
    synthetic: model.weights === "synthetic" && !isOperator(model),
    sliced: model.weights === "sliced",
    reused: model.reused,
  };
  return Object.entries(labels).flatMap(([label, applies]) => (applies ? [label] : []));
}

function closestShare({ cells }: CoverageModel): number | undefined {
  const shares = cells.flatMap(({ decidedBy }) =>
    decidedBy && decidedBy.limit > 0 ? [decidedBy.value / decidedBy.limit] : [],
  );
  return shares.length > 0 ? shortened(Math.max(...shares)) : undefined;
}

function reasonsOf({ cells }: CoverageModel, cellIds: readonly string[]): CoverageRow["reasons"] {
  const groups = groupBy(
    cells.filter(({ reason }) => reason),
    ({ reason }) => reason ?? "",
  );
  const positions = groups.map((group) => [
    group[0].reason,
    group.map((cell) => cellIds.indexOf(cellId(cell))),
  ]);
  return groups.length > 0 ? Object.fromEntries(positions) : undefined;
}

/** What the table of models shows and filters by. */
export function coverageRow(
  model: CoverageModel,
  cellIds: readonly string[],
  file: number,
): CoverageRow {
  const { id, key, status, reason, stage, task, downloads, blame } = model;
  const letters = new Map(model.cells.map((cell) => [cellId(cell), cell.status[0]]));
  return {
    id,
    key,
    file,
    status,
    reason,
    stage,
    message: model.message ? oneLine(model.message, 240) : undefined,
    blame: [blame?.module, blame?.op].filter(Boolean).join(" · ") || undefined,
    architecture: model.info?.architecture,
    task,
    downloads,
    cells: cellIds.map((cell) => letters.get(cell) ?? "e").join(""),
    reasons: reasonsOf(model, cellIds),
    targets: model.tpuCompile.length > 0 ? Object.fromEntries(statusByTarget(model)) : undefined,
    closest: closestShare(model),
    labels: labelsOf(model),
  };
}

function levelOf(cells: CoverageModel["cells"]): Level {
  const reasons = cells.flatMap(({ status, reason, samples }) =>
    status === "fail" ? (samples?.faults.map((fault) => fault.reason) ?? [reason]) : [],
  );
  if (reasons.length > 0)
    return reasons.every((reason) => reason === "unsupported-op") ? "missing" : "wrong";
  const verdict = modelVerdict(cells);
  if (isBlocked(verdict)) return "blocked";
  return verdict.status === "pass" ? "right" : "unjudged";
}

export function levelsOf({ cells }: CoverageModel): OperatorRow["levels"] {
  const groups = groupBy(cells, ({ precision }) => precision);
  return Object.fromEntries(groups.map((group) => [group[0].precision, levelOf(group)]));
}
