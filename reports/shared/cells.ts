import { timingLabel } from "../../src/compare/describe-performance.js";
import type { CellKey } from "../../src/protocol/vocabulary.js";
import { workloadId } from "../../src/protocol/workloads.js";

/** A cell's id without its precision. */
export function lineOf(cell: CellKey): string {
  return `${workloadId(cell)}/${cell.variant}/${cell.mode}`;
}

/** The protocol's `cellId`, which would bring all of zod into the page. */
export function idOf(cell: CellKey): string {
  return `${lineOf(cell)}/${cell.precision}`;
}

export function nameOf(cell: CellKey): string {
  return timingLabel(idOf(cell));
}

export function arrows(text: string): string {
  return text.replace(" -> ", " → ");
}
