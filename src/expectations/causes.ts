import { oneLine } from "../lib/text.js";
import type { CellResult, Result } from "../protocol/results.js";
import { cellId, type Reason } from "../protocol/vocabulary.js";

/** One thing to fix. Failures with the same title share a fix, as far as we can tell. */
export interface Cause {
  title: string;
  reason: Reason;
  op?: string;
}

/** `aten::add`, from `aten.add.Tensor` or `aten::add.out`: messages and graphs name other overloads. */
export function operatorName(op: string): string {
  const match = /^(\w+)(?:::|\.)(\w+)/.exec(op);
  return match ? `${match[1]}::${match[2]}` : op;
}

export function operatorsIn(message: string | undefined): string[] {
  return (message?.match(/\baten(?:::|\.)\w+/g) ?? []).map(operatorName);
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
export function operatorsAtFault(cell: CellResult, result: Result): string[] {
  const missing = cell.reason === "unsupported-op" ? missingOperators(cell, result) : [];
  if (missing.length > 0) return [...new Set(missing)];
  if (cell.reason === "cpu-fallback") return operatorsIn(cell.message);
  const op = cell.op ?? olderBlame(cell, result);
  return op ? [operatorName(op)] : operatorsIn(cell.message).slice(0, 1);
}

/** Before each cell had its own operator, one blame stood for the cells that failed like its own. */
function olderBlame(cell: CellResult, { blame, cells }: Result): string | undefined {
  const blamed = cells.find((each) => cellId(each) === blame?.cell);
  const alike = blamed?.reason === cell.reason && blamed?.workload === cell.workload;
  return alike && blamed.op === undefined ? blame?.op : undefined;
}

function mismatchCause({ blame, info }: Result, blamedMismatch: boolean): Cause {
  const reason = "mismatch";
  if (blamedMismatch && blame?.kind === "op" && blame.op) {
    const op = operatorName(blame.op);
    const fault = blame.ignoresPrecision ? "ignores the precision" : "gives wrong values";
    const pass = blame.pass === "backward" ? " in the backward pass" : "";
    return { title: `${op} ${fault}${pass}`, reason, op };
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

/** Everything that must be fixed before the model passes. */
export function causesOf(result: Result): Cause[] {
  const causes = result.cells
    .filter((cell) => cell.status === "fail")
    .flatMap((cell) => causesOfCell(cell, result));
  return [...new Map(causes.map((cause) => [cause.title, cause])).values()];
}
