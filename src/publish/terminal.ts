import { dirname, join } from "node:path";
import { type PlannedResult, plannedResults } from "../compare/views.js";
import { formatCount, formatError, oneLine, printable } from "../lib/text.js";
import { modelVerdict } from "../protocol/cells.js";
import { isOperator } from "../protocol/operators.js";
import type { Run } from "../protocol/results.js";
import { describeSlice, wholeStatus } from "../protocol/slice.js";
import type { Precision, Status } from "../protocol/vocabulary.js";
import type { Store } from "../store/store.js";
import { reproducerFolder } from "./folder.js";
import { portingLines } from "./porting-text.js";
import { describeSlices, describeTally, emptyTally, sumOf } from "./tally.js";
import { failsOnlyAsKnown } from "./totals.js";

const MAX_ROWS = 50;
const TITLES = { model: "Models", operator: "Operators" };
const COLOURS: Record<Status, number> = { pass: 32, fail: 31, error: 33, skip: 2 };

interface Entry {
  text: string;
  status?: Status;
}

interface Row {
  status: Status;
  entries: Entry[];
  notes: string[];
}

/** The gravest status over the modes, with the largest error among the cells that have it. */
function precisionEntry(result: PlannedResult, precision: Precision): Entry {
  if (result.noResult) return { text: "no result", status: "error" };
  const cells = result.cells.filter((cell) => cell.precision === precision);
  const { status, reason } = modelVerdict(cells);
  const deciding = cells.filter((cell) => cell.status === status);
  const errors = deciding.flatMap((cell) => cell.error ?? []);
  const measured = errors.length > 0 && (status === "pass" || reason === "mismatch");
  const detail = measured ? formatError(Math.max(...errors)) : reason;
  const share = deciding.length < cells.length ? `(${deciding.length}/${cells.length})` : "";
  const word = status === "fail" ? "FAIL" : status;
  return { text: [word, detail, share].filter(Boolean).join(" "), status };
}

function indented(code: string): string[] {
  return code.split("\n").map((line) => `    ${printable(line)}`);
}

function rowOf(result: PlannedResult, precisions: readonly Precision[], report?: string): Row {
  const labels = [
    result.reused && "reused",
    result.weights === "synthetic" && !isOperator(result) && "synthetic",
    result.slice && "sliced",
    failsOnlyAsKnown(result) && "known",
  ].filter(Boolean);
  const name = oneLine(result.id) + (labels.length > 0 ? ` [${labels.join(", ")}]` : "");
  const kinds = new Set(
    result.cells.flatMap(({ samples }) => samples?.faults ?? []).map(({ kind }) => kind),
  );
  const notes = [
    result.status !== "pass" && !result.noResult && `${result.reason}: ${result.message ?? ""}`,
    result.status === "fail" && result.blame && `blame: ${result.blame.summary}`,
    result.slice && `slice: ${describeSlice(result.slice)}`,
    kinds.size > 0 && `failing samples: ${[...kinds].join(", ")}`,
    result.missingOperators && `missing operators: ${result.missingOperators.join(", ")}`,
    ...result.tpuCompile
      .filter((compile) => compile.status === "fail")
      .map(({ target, kernel, reason, message }) =>
        kernel ? `${kernel} for ${target}: ${message}` : `for ${target}: ${reason}`,
      ),
  ];
  const workaround = result.status === "fail" ? result.blame?.workaround : undefined;
  const reproducer = report && reproducerFolder(result.artifacts);
  const porting = portingLines(result.porting ?? []);
  return {
    status: result.status,
    entries: [{ text: name }, ...precisions.map((each) => precisionEntry(result, each))],
    notes: [
      ...notes.flatMap((note) => (note ? [`  ${oneLine(note, 300)}`] : [])),
      ...(workaround ? ["  workaround:", ...indented(workaround)] : []),
      ...(reproducer ? [`  reproducer: ${oneLine(join(dirname(report), reproducer))}`] : []),
      ...(porting.length > 0 ? ["  to port:", ...indented(porting.join("\n"))] : []),
    ],
  };
}

function layOut(rows: readonly Pick<Row, "entries" | "notes">[], color: boolean): string[] {
  const width = (column: number): number =>
    Math.max(...rows.map((row) => row.entries[column]?.text.length ?? 0));
  return rows.flatMap(({ entries, notes }) => {
    const cells = entries.map(({ text, status }, column) => {
      const padded = column < entries.length - 1 ? text.padEnd(width(column)) : text;
      return color && status ? `\u001b[${COLOURS[status]}m${padded}\u001b[0m` : padded;
    });
    return [cells.join("  "), ...notes];
  });
}

interface TableOptions {
  color?: boolean;
  /** The path of the published coverage page. */
  report?: string;
}

export function closingTable(store: Store, runId: string, options: TableOptions = {}): string {
  const run = store.resolveRun(runId);
  const hasModels = run.plannedModels > 0 || !run.plannedOperators;
  return [
    ...(hasModels ? [tableOf(store, run, "model", options)] : []),
    ...(run.plannedOperators ? [tableOf(store, run, "operator", options)] : []),
  ].join("\n\n");
}

/** Subject by precision. A long run shows its gravest, and counts the rest. */
function tableOf(
  store: Store,
  run: Run,
  check: keyof typeof TITLES,
  options: TableOptions,
): string {
  const { precisions } = run.settings;
  const [tally, slices] = [emptyTally(), emptyTally()];
  const kept: Row[] = [];
  for (const result of plannedResults(store, run, check)) {
    const status = wholeStatus(result);
    tally[status] += 1;
    if (result.slice) slices[result.status] += 1;
    if (tally[status] <= MAX_ROWS) kept.push(rowOf(result, precisions, options.report));
  }

  const hidden = sumOf(tally) - MAX_ROWS;
  const gravestFirst = (["fail", "error", "skip", "pass"] as const).flatMap((status) =>
    kept.filter((row) => row.status === status),
  );
  const head = { entries: [check, ...precisions].map((text) => ({ text })), notes: [] };
  const rows = hidden > 0 ? gravestFirst.slice(0, MAX_ROWS) : kept;
  return [
    ...layOut([head, ...rows], options.color ?? false),
    ...(hidden > 0 ? [`… and ${formatCount(hidden)} more ${check}s in the report`] : []),
    "",
    `${TITLES[check]} on the ${run.backend} backend: ${describeTally(tally)}.`,
    ...(sumOf(slices) > 0 ? [describeSlices(slices)] : []),
  ].join("\n");
}
