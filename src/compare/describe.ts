import { groupBy } from "../lib/group.js";
import { firstLines, formatCount, formatError, oneLine, plural } from "../lib/text.js";
import { DEFAULT_VARIANT, DEFAULT_WORKLOAD } from "../protocol/workloads.js";
import { type CellChange, CHANGES, type Comparison, type ModelChange } from "./compare.js";
import type { Difference } from "./conditions.js";
import type { CellSnapshot } from "./snapshot.js";

const MAX_MODELS = 40;
const MAX_NAMED_MODES = 5;

/** `fuse high` for the usual forward pass; other workloads and variants keep their names. */
export function cellLabel(id: string): string {
  return id
    .split(/[/@]/)
    .filter((part) => part !== DEFAULT_WORKLOAD && part !== DEFAULT_VARIANT)
    .join(" ");
}

/** For example `strict, fuse at high, highest`: modes with the same precisions go together. */
export function listCells(cells: readonly { id: string }[]): string {
  const lineOf = ({ id }: { id: string }): string => id.slice(0, id.lastIndexOf("/"));
  const lines = groupBy(cells, lineOf).map((group) => ({
    name: cellLabel(lineOf(group[0])),
    precisions: group.map(({ id }) => id.slice(id.lastIndexOf("/") + 1)).join(", "),
  }));
  const phrases = groupBy(lines, (line) => line.precisions).map((group) => {
    const names = firstLines(
      group.map((line) => line.name),
      MAX_NAMED_MODES,
    );
    return `${names.join(", ")} at ${group[0].precisions}`;
  });
  return phrases.join("; ");
}

export function describeDifference({ what, before, after }: Difference): string {
  return `${what}: ${before} -> ${after}`;
}

function outcome(cell: CellSnapshot | undefined): string {
  if (!cell) return "absent";
  const notes = [cell.reason, cell.known && "known", cell.flaky && "flaky"].filter(Boolean);
  return notes.length > 0 ? `${cell.status} (${notes.join(", ")})` : cell.status;
}

function newFaults({ change, before, after }: CellChange): string {
  const added = after?.faults?.filter((fault) => !before?.faults?.includes(fault)) ?? [];
  return change === "failing-differently" && added.length > 0
    ? `, now also ${added.join(", ")}`
    : "";
}

/** One phrase for each group of a model's cells that changed alike. */
export function describeCells(model: ModelChange): string[] {
  const groups = new Map<string, CellChange[]>();
  for (const cell of model.cells) {
    const title = cell.drift
      ? `error ${formatError(cell.before?.error)} -> ${formatError(cell.after?.error)}, still under its limit`
      : `${outcome(cell.before)} -> ${outcome(cell.after)}${newFaults(cell)}`;
    groups.set(title, [...(groups.get(title) ?? []), cell]);
  }
  return [...groups].map(([title, cells]) => `${listCells(cells)}: ${title}`);
}

/** A model whose verdicts all held is listed for its drift, or for a new revision or graph. */
export function changeLabel(model: ModelChange): string {
  if (model.noResult) return "no result";
  if (model.change !== "unchanged") return model.change.replace("-", " ");
  return model.cells.length > 0 ? "drift" : "changed";
}

export function describeCounts({ modelCounts, operatorCounts, cellCounts }: Comparison): string {
  const listed = (counts: Comparison["cellCounts"], noun: string): string =>
    CHANGES.filter((change) => counts[change] > 0)
      .map((change) => `${plural(counts[change], noun)} ${change.replace("-", " ")}`)
      .join(", ");
  const sentences = [
    listed({ ...modelCounts, unchanged: 0 }, "model"),
    listed({ ...operatorCounts, unchanged: 0 }, "operator"),
    listed(cellCounts, "cell"),
  ];
  return `${sentences.filter(Boolean).join(". ") || "No cells"}.`;
}

function describeModel(model: ModelChange): string[] {
  const changes = [...describeCells(model), ...model.differences.map(describeDifference)];
  const details = firstLines(changes, 7);
  if (model.message) details.push(model.message);
  if (model.blame) details.push(`blame: ${model.blame}`);
  return [
    `${changeLabel(model).toUpperCase()} ${oneLine(model.id)}`,
    ...details.map((line) => `  ${oneLine(line, 240)}`),
  ];
}

export function describeComparison(comparison: Comparison): string[] {
  const { before, after, models } = comparison;
  const rest = models.length - MAX_MODELS;
  return [
    oneLine(`Run ${after.id} against ${before.id}`),
    ...comparison.differences.map((each) => `  changed ${oneLine(describeDifference(each))}`),
    ...models.slice(0, MAX_MODELS).flatMap(describeModel),
    ...(rest > 0 ? [`… and ${formatCount(rest)} more; \`diff --json\` lists all`] : []),
    describeCounts(comparison),
  ];
}
