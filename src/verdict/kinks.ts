// A ReLU or a max pool that tips moves a gradient far, so its `rms` limit is wide. But it moves it in
// a direction of its own, and hardly makes it larger or smaller as a whole.
import { type Comparison, type Reading, type RowSums, sum } from "./measures.js";

/** Where a gradient has few directions, this share of a jump may lie along it by chance. */
const SHARE_ALONG = 1 / 8;
/** A smaller error may be plain rounding, or an inexact function, and those can all lean one way. */
const LEANING_ERROR = 2 ** -9;

/** By how much the output is a multiple of the reference other than 1. */
export function scaleReading({ rows }: Comparison): Reading {
  const value = Math.abs(sum(rows.crossSum)) / sum(rows.referenceSquares);
  return { measure: "scale", value, floorScale: 1, elements: sum(rows.count) };
}

/** A yardstick's scale is one signed sum, and may be nil by luck. This is what luck could make it. */
export function leastScale({ count, errorSquares, referenceSquares }: RowSums): number {
  const squares = sum(referenceSquares);
  const error = Math.sqrt(sum(errorSquares) / squares);
  // As if each row's error lay wholly along that row, one way or the other.
  const byRow = count.map((_, row) => (errorSquares[row] ?? 0) * (referenceSquares[row] ?? 0));
  const chance = Math.sqrt(sum(byRow)) / squares;
  return Math.max(chance, error * SHARE_ALONG, Math.min(error, LEANING_ERROR));
}
