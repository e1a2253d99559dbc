import { type Comparison, isNews } from "../compare/compare.js";
import {
  changeLabel,
  describeCells,
  describeCounts,
  describeDifference,
} from "../compare/describe.js";
import type { ModelSnapshot } from "../compare/snapshot.js";
import { formatCount, oneLine, plural } from "../lib/text.js";
import { describeSubjects } from "../protocol/operators.js";
import type { CoverageReport, Totals } from "./formats.js";
import { describeSlices, describeTally, judgedOf, sumOf } from "./tally.js";

/**
 * GitHub drops a whole summary over 1 MiB. An escaped character takes at most 5 bytes, so these
 * limits hold the three tables to about 600 kB at worst.
 */
const MAX_ROWS = 50;
const MAX_TEXT = 240;

type Summary = Pick<CoverageReport, "run" | "notes" | "totals" | "fixNext">;

/**
 * Entities, since a backslash does not stop every renderer from reading HTML. A word joiner breaks
 * what GitHub links or notifies by itself: addresses, @mentions, #issues and :emoji:.
 */
export function markdownText(text: string): string {
  return oneLine(text, MAX_TEXT)
    .replace(/(?<=[@#]|:(?=\/\/)|www(?=\.)|(?<![\w:]):(?=\w))/gi, "\u2060")
    .replace(/[\\`*[\]<&|~$]|(?<![a-z\d])_|_(?![a-z\d])/gi, (mark) => `&#${mark.charCodeAt(0)};`);
}

function table(head: string[], rows: string[][], total = rows.length): string {
  const line = (cells: string[]): string => `| ${cells.join(" | ")} |`;
  const body = rows.map((row) => line(row.map(markdownText)));
  const rest = total > rows.length ? ["", `… and ${formatCount(total - rows.length)} more.`] : [];
  return [line(head), line(head.map(() => "---")), ...body, ...rest].join("\n");
}

function section<T>(
  title: string,
  head: string[],
  items: readonly T[],
  row: (item: T) => string[],
): string[] {
  if (items.length === 0) return [];
  return [`### ${title}`, table(head, items.slice(0, MAX_ROWS).map(row), items.length)];
}

function grid({ byModeAndPrecision: cells }: Totals): string[] {
  const precisions = [...new Set(cells.map((cell) => cell.precision))];
  const modes = [...new Set(cells.map((cell) => cell.mode))];
  return section("Cells that pass", ["Mode", ...precisions], modes, (mode) => [
    mode,
    ...cells.filter((cell) => cell.mode === mode).map((cell) => describeTally(cell.cells)),
  ]);
}

function changes(comparison: Comparison): string[] {
  const differences = comparison.differences.slice(0, MAX_ROWS).map(describeDifference);
  const changed = comparison.models.filter(isNews);
  return [
    `**Since run ${markdownText(comparison.before.id)}.** ${describeCounts(comparison)}`,
    differences.map((line) => `- Changed ${markdownText(line)}`).join("\n"),
    ...section("Changes", ["Change", "Model", "Cells"], changed, (model) => [
      changeLabel(model),
      model.id,
      [...describeCells(model), ...model.differences.map(describeDifference)].join("; "),
    ]),
  ];
}

function headline({ run, totals }: Summary): string {
  const lines: string[] = [];
  if (sumOf(totals.models) > 0 || !totals.operators)
    lines.push(`**Models:** ${describeTally(totals.models)}.`);
  if (totals.operators) lines.push(`**Operators:** ${describeTally(totals.operators)}.`);
  if (totals.noResult > 0) {
    lines.push(`**Partial run:** ${plural(totals.noResult, "model")} without a result.`);
  }
  if (totals.knownFailures > 0) lines.push(`Known failures: ${totals.knownFailures}.`);
  if (totals.sliced) lines.push(describeSlices(totals.sliced));
  if (sumOf(totals.synthetic) > 0) {
    lines.push(`With synthetic weights: ${describeTally(totals.synthetic)}.`);
  }
  if (judgedOf(totals.architectures) > 0) {
    lines.push(`Architectures: ${describeTally(totals.architectures)}.`);
  }
  lines.push(`Run ${markdownText(run.id)}: ${markdownText(run.selection)}.`);
  return lines.map((line) => `- ${line}`).join("\n");
}

export function markdownSummary(
  summary: Summary,
  models: readonly ModelSnapshot[],
  comparison: Comparison | undefined,
): string {
  const notPassing = (["fail", "error", "skip"] as const).flatMap((status) =>
    models.filter((model) => model.status === status),
  );
  const blocks = [
    `## tpucheck coverage on the ${summary.run.backend} backend`,
    headline(summary),
    ...(comparison ? changes(comparison) : []),
    ...section("Not passing", ["Model", "Status", "Reason", "Message"], notPassing, (model) => [
      model.id,
      model.status,
      model.reason ?? "",
      model.message ?? "",
    ]),
    ...section("Fix next", ["Cause", "Unblocks", "Affects"], summary.fixNext, (fix) => [
      fix.title,
      plural(fix.unblocks, "model"),
      describeSubjects(fix.models.length, fix.operators?.length),
    ]),
    ...grid(summary.totals),
    summary.notes.join(" "),
  ];
  return `${blocks.filter(Boolean).join("\n\n")}\n`;
}
