import type { OutputHeader } from "../protocol/runner.js";

/** How a tensor is cut into rows, which are its last dimension wherever possible. */
export interface Layout {
  rowWidth: number;
  /** Whether sums are kept for each column too. */
  columns: boolean;
  /** 1 for each row that the model defines. Absent where it defines all. */
  definedRows?: Uint8Array;
  /** 1 for each undefined row that is at least finite in all of PyTorch's own runs. */
  finiteRows?: Uint8Array;
}

/** The sums of each row or column take memory, so there is a limit to how many there are. */
const MOST_LINES = 1 << 20;
/** Beyond this many rows, only wide ones are kept apart: a kernel's rows of three are not. */
const [MANY_ROWS, WIDE_ROW] = [1 << 12, 32];
/** From runners/tpucheck_runner/reference/undefined.py. */
const [DEFINED, UNDEFINED] = [0, 1];

const product = (sizes: number[]): number => sizes.reduce((a, b) => a * b, 1);

/** `marks` has an entry for each row, where PyTorch's own runs disagree in some. */
export function layoutOf({ shape, dtype }: OutputHeader, marks?: ArrayLike<number>): Layout {
  if (marks) {
    const marked = (kind: number): Uint8Array =>
      Uint8Array.from(marks, (mark) => Number(mark === kind));
    const rowWidth = product(shape) / marks.length;
    return { rowWidth, columns: true, definedRows: marked(DEFINED), finiteRows: marked(UNDEFINED) };
  }
  const stored = dtype.startsWith("complex") ? [...shape, 2] : shape;
  let split = Math.max(stored.length - 1, 0);
  const isTooFine = (): boolean => {
    const [rows, width] = [product(stored.slice(0, split)), product(stored.slice(split))];
    return width === 1 || rows > (width < WIDE_ROW ? MANY_ROWS : MOST_LINES);
  };
  while (split > 0 && isTooFine()) split--;
  const rowWidth = product(stored.slice(split));
  return { rowWidth, columns: rowWidth <= MOST_LINES };
}

/** The rows of `rows`, or all rows, that `removed` does not mark. */
export function without(rows: Uint8Array | undefined, removed: Uint8Array): Uint8Array {
  return removed.map((gone, row) => Number(!gone && (rows?.[row] ?? 1) === 1));
}
