import { groupBy } from "../lib/group.js";
import { oneLine } from "../lib/text.js";
import {
  distinctFaults,
  isOrdinary,
  operatorName,
  operatorsIn,
  SAMPLE_KINDS,
  type SampleKind,
} from "../protocol/operators.js";
import type { CellResult, Result, SampleFault } from "../protocol/results.js";
import { cellId, type Reason } from "../protocol/vocabulary.js";
import { operatorPassOf } from "../protocol/workloads.js";

/** One thing to fix. Failures with the same title share a fix, as far as we can tell. */
export interface Cause {
  title: string;
  reason: Reason;
  op?: string;
}

/** A cause as one result shows it. */
export interface Occurrence extends Cause {
  cell: CellResult;
  message: string;
  /** The name of the artifact that shows it, where that is not the result's first reproducer. */
  script?: string;
}

/** One of the ways in which a cell fails. A known failure must name each. */
export interface Fault {
  reason?: Reason;
  op?: string;
  kind?: SampleKind;
  message?: string;
}

/** The first line, without the paths, addresses and sizes that differ from model to model. */
function signature(message: string): string {
  const general = (message.trim().split("\n")[0] ?? "")
    .slice(0, 400)
    .replace(/(?<![\w/])\/[\w./-]+/g, "PATH")
    .replace(/\b0x[0-9a-f]+\b|\b\d+(\.\d+)?(e[-+]?\d+)?\b/gi, "N")
    .replace(/N([,x] ?N)+/g, "N");
  return oneLine(general, 140);
}

/** The runtime stops at the first missing operator; an older result's graph names the others. */
function missingOperators(cell: CellResult, result: Result): string[] {
  if (result.missingOperators)
    return [
      ...new Set([
        ...operatorsIn(cell.message).slice(0, 1),
        ...result.missingOperators.map(operatorName),
      ]),
    ];
  const inGraph = Object.entries(result.graph?.operators ?? {})
    .filter(([, use]) => use.support === "missing")
    .map(([op]) => operatorName(op));
  return [...operatorsIn(cell.message).slice(0, 1), ...inGraph];
}

/** The operators that this very cell's failure is charged to. */
function operatorsAtFault(cell: CellResult, result: Result): string[] {
  const missing = cell.reason === "unsupported-op" ? missingOperators(cell, result) : [];
  if (missing.length > 0) return [...new Set(missing)];
  if (cell.reason === "cpu-fallback") return operatorsIn(cell.message);
  const op = cell.op ?? olderBlame(cell, result);
  return op ? [operatorName(op)] : operatorsIn(cell.message).slice(0, 1);
}

export function faultsOf(cell: CellResult, result: Result): Fault[] {
  if (cell.samples) return cell.samples.faults;
  const { reason } = cell;
  const blamed = reason === "mismatch" && cellId(cell) === result.blame?.cell;
  const message = blamed ? result.blame?.summary : cell.message;
  const ops = operatorsAtFault(cell, result);
  return (ops.length > 0 ? ops : [undefined]).map((op) => ({ reason, op, message }));
}

/** Before each cell had its own operator, one blame stood for the cells that failed like its own. */
function olderBlame(cell: CellResult, { blame, cells }: Result): string | undefined {
  const blamed = cells.find((each) => cellId(each) === blame?.cell);
  const alike = blamed?.reason === cell.reason && blamed?.workload === cell.workload;
  return alike && blamed.op === undefined ? blame?.op : undefined;
}

function wrongOperator(op: string, ignoresPrecision = false, backward = false): Cause {
  const fault = ignoresPrecision ? "ignores the precision" : "gives wrong values";
  return {
    title: `${op} ${fault}${backward ? " in the backward pass" : ""}`,
    reason: "mismatch",
    op,
  };
}

/** Worded as a model's would be, so that the two stand together. */
function causeOfSamples(fault: SampleFault, cell: CellResult, { aten, id }: Result): Cause {
  const { reason, kind, ignoresPrecision } = fault;
  if (fault.op) return { title: `${fault.op} is not implemented`, reason, op: fault.op };
  const op = aten?.[0] ?? id;
  const where = isOrdinary(kind) || ignoresPrecision ? "" : ` with ${SAMPLE_KINDS[kind]}`;
  if (reason === "mismatch") {
    const cause = wrongOperator(op, ignoresPrecision, operatorPassOf(cell.workload) === "backward");
    return { ...cause, title: cause.title + where };
  }
  if (reason === "cpu-fallback") return { title: `${op} runs on the host`, reason, op };
  const hasWords = reason === "runtime-error" || reason === "compile-error";
  return { title: `${reason}: ${hasWords ? signature(fault.message) : op + where}`, reason, op };
}

function mismatchCause({ blame, info }: Result, blamedMismatch: boolean): Cause {
  const reason = "mismatch";
  if (blamedMismatch && blame?.kind === "op" && blame.op) {
    const op = operatorName(blame.op);
    return wrongOperator(op, blame.ignoresPrecision, blame.pass === "backward");
  }
  const where = info ? ` in ${info.architecture}` : "";
  const accumulated = blamedMismatch && blame?.kind === "accumulated";
  return { title: `${accumulated ? "Rounding adds up" : "Wrong values"}${where}`, reason };
}

function causesOfCell(cell: CellResult, result: Result): Cause[] {
  const reason = cell.reason ?? "runtime-error";
  if (reason === "mismatch") {
    // Blame looks into one cell; it says nothing of a mismatch if that cell failed in another way.
    const blamed = result.cells.find((each) => cellId(each) === result.blame?.cell);
    return [mismatchCause(result, blamed?.reason === "mismatch")];
  }
  if (reason === "unsupported-op") {
    const ops = missingOperators(cell, result);
    if (ops.length > 0) return ops.map((op) => ({ title: `${op} is not implemented`, reason, op }));
  }
  const [op] = operatorsIn(cell.message);
  if (reason === "cpu-fallback" && op) return [{ title: `${op} runs on the host`, reason, op }];
  return [{ title: `${reason}: ${signature(cell.message ?? "no message")}`, reason, op }];
}

function occurrences(cell: CellResult, result: Result): Occurrence[] {
  if (!cell.samples)
    return causesOfCell(cell, result).map((cause) => ({
      ...cause,
      cell,
      message: cell.message ?? "",
    }));
  return distinctFaults(cell.samples.faults).map((fault) => {
    const { message, script } = fault;
    return { ...causeOfSamples(fault, cell, result), cell, message, script };
  });
}

/** Everything that must be fixed before it passes, each where it first shows. */
export function causesOf(result: Result): Occurrence[] {
  const all = result.cells
    .filter((cell) => cell.status === "fail")
    .flatMap((cell) => occurrences(cell, result));
  return groupBy(all, ({ title }) => title).map(([first]) => first);
}
