import type { OutputHeader } from "../protocol/runner.js";

/** How a tensor is cut into rows, which are its last dimension wherever possible. */
export interface Layout {
  rowWidth: number;
  /** Whether sums are kept for each column too. */
  columns: boolean;
  /** 0 for each row at a padded position. Absent where no padding applies. */
  realRows?: Uint8Array;
}

/** The sums of each row or column take memory, so there is a limit to how many there are. */
const MOST_LINES = 1 << 20;
/** Beyond this many rows, only wide ones are kept apart: a kernel's rows of three are not. */
const [MANY_ROWS, WIDE_ROW] = [1 << 12, 32];

const product = (sizes: number[]): number => sizes.reduce((a, b) => a * b, 1);

export function layoutOf({ shape, dtype }: OutputHeader, paddingMasks: number[][][]): Layout {
  // In two dimensions, a hidden size that equals the length would pass for positions.
  const mask = paddingMasks.find(
    (rows) => shape.length > 2 && rows.length === shape[0] && rows[0]?.length === shape[1],
  );
  const stored = dtype.startsWith("complex") ? [...shape, 2] : shape;
  const firstFoldable = mask ? 2 : 0;
  let split = Math.max(stored.length - 1, 0);
  const isTooFine = (): boolean => {
    const [rows, width] = [product(stored.slice(0, split)), product(stored.slice(split))];
    return width === 1 || rows > (width < WIDE_ROW ? MANY_ROWS : MOST_LINES);
  };
  while (split > firstFoldable && isTooFine()) split--;

  const rowWidth = product(stored.slice(split));
  const layout = { rowWidth, columns: rowWidth <= MOST_LINES };
  const positions = mask?.flat() ?? [];
  if (!positions.includes(0) || !positions.includes(1) || product(stored) === 0) return layout;
  const rowsEach = product(stored.slice(2, split));
  const realRows = new Uint8Array(positions.length * rowsEach);
  return {
    ...layout,
    realRows: realRows.map((_, row) => positions[Math.floor(row / rowsEach)] ?? 1),
  };
}

/** The rows of `rows`, or all rows, that `removed` does not mark. */
export function without(rows: Uint8Array | undefined, removed: Uint8Array): Uint8Array {
  return removed.map((gone, row) => Number(!gone && (rows?.[row] ?? 1) === 1));
}
