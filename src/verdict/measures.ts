// Turns the addon's sums for each row and column into the few errors that a verdict reads.
import type { Measurement } from "../protocol/statistics.js";

export interface LineSums {
  count: Float64Array;
  referenceSquares: Float64Array;
  errorSquares: Float64Array;
}

export interface RowSums extends LineSums {
  referenceSum: Float64Array;
  errorSum: Float64Array;
  crossSum: Float64Array;
  maxError: Float64Array;
  maxReference: Float64Array;
}

/** One tensor against the reference. */
export interface Comparison {
  fill: { count: number; maxRelativeError: number };
  rows: RowSums;
  columns?: LineSums;
}

/** One measure of one comparison, not yet set beside the yardstick's. */
export type Reading = Pick<Measurement, "measure" | "value" | "floorScale" | "elements">;

/** Rows or channels within this ratio of each other's size are measured together. */
const BAND_RATIO = 8;
/** Centring a shorter row leaves too little of it. */
const SHORTEST_CENTRED_ROW = 8;
/** Values this far below the largest are lost in its rounding, as in a softmax's tail. */
const DEEPEST_BAND = 2 ** -24;
/** A small value may be what is left of large ones, and then carries some of their rounding. */
const INHERITED_ROUNDING = 1 / 16;
/** The median of fewer lines is as erratic as one of them. */
const FEWEST_LINES_FOR_MEDIAN = 32;

export const sum = (values: Float64Array): number => values.reduce((a, b) => a + b, 0);
const largest = (values: Float64Array): number => values.reduce((a, b) => Math.max(a, b), 0);

export function rootMeanSquare(squares: Float64Array, count: Float64Array): number {
  return Math.sqrt(sum(squares) / Math.max(1, sum(count)));
}

/** The sum of products about each row's means. */
function centred(rows: RowSums, products: Float64Array, a: Float64Array, b: Float64Array): number {
  return products.reduce((total, product, row) => {
    const count = rows.count[row] ?? 0;
    return count === 0 ? total : total + product - ((a[row] ?? 0) * (b[row] ?? 0)) / count;
  }, 0);
}

function centredSquares(rows: RowSums): { reference: number; error: number } | undefined {
  const reference = centred(rows, rows.referenceSquares, rows.referenceSum, rows.referenceSum);
  // Rows that are constant leave only the rounding of these sums.
  const varies = reference > 1e-12 * sum(rows.referenceSquares);
  if (!varies || largest(rows.count) < SHORTEST_CENTRED_ROW) return undefined;
  const error = Math.max(0, centred(rows, rows.errorSquares, rows.errorSum, rows.errorSum));
  return { reference, error };
}

/** Between the output and the reference, with each row's mean removed where rows allow it. */
export function cosine(rows: RowSums): number | undefined {
  const about = centredSquares(rows);
  const reference = about?.reference ?? sum(rows.referenceSquares);
  const error = about?.error ?? sum(rows.errorSquares);
  const cross = about
    ? centred(rows, rows.crossSum, rows.referenceSum, rows.errorSum)
    : sum(rows.crossSum);
  const value = (reference + cross) / Math.sqrt(reference * (reference + 2 * cross + error));
  return Number.isFinite(value) ? Math.max(-1, Math.min(1, value)) : undefined;
}

/** The error of each group of lines of like size, so that large ones cannot hide small ones. */
function bands(measure: "rows" | "channels", lines: LineSums, overall: number): Reading[] {
  const groups = new Map<number, Record<"members" | "count" | "reference" | "error", number>>();
  lines.count.forEach((count, line) => {
    if (count === 0) return;
    const squares = lines.referenceSquares[line] ?? 0;
    const size = Math.max(Math.sqrt(squares / count) / overall, DEEPEST_BAND);
    const band = Math.round(Math.log(size) / Math.log(BAND_RATIO));
    const group = groups.get(band) ?? { members: 0, count: 0, reference: 0, error: 0 };
    group.members++;
    group.count += count;
    group.reference += squares;
    group.error += lines.errorSquares[line] ?? 0;
    groups.set(band, group);
  });
  if (groups.size < 2) return [];
  return [...groups.values()].map(({ members, count, reference, error }) => {
    const size = Math.max(Math.sqrt(reference / count), overall * DEEPEST_BAND);
    const floorScale = Math.max(1, (INHERITED_ROUNDING * overall) / size);
    // The errors along one line often move together, so each line counts once.
    return { measure, value: Math.sqrt(error / count) / size, floorScale, elements: members };
  });
}

/** The error of the median row or channel, whichever there are more of, relative to itself. */
export function medianReading({ rows, columns }: Comparison): Reading | undefined {
  const errorsOf = ({ errorSquares, referenceSquares }: LineSums): Float64Array =>
    errorSquares
      .map((error, line) => Math.sqrt(error / (referenceSquares[line] ?? 0)))
      .filter((_, line) => (referenceSquares[line] ?? 0) > 0);
  const [byRow, byChannel] = [errorsOf(rows), errorsOf(columns ?? rows)];
  const errors = byRow.length >= byChannel.length ? byRow : byChannel;
  if (errors.length < FEWEST_LINES_FOR_MEDIAN) return undefined;
  const value = errors.sort()[errors.length >> 1] ?? Number.NaN;
  return { measure: "median", value, floorScale: 1, elements: errors.length };
}

function fillReadings({ fill }: Comparison): Reading[] {
  const { count: elements, maxRelativeError: value } = fill;
  return elements === 0 ? [] : [{ measure: "fill", value, floorScale: 1, elements }];
}

/** The readings' number and order depend on the reference alone, so two lists can be zipped. */
export function signalReadings(comparison: Comparison): Reading[] {
  const { rows, columns } = comparison;
  const elements = sum(rows.count);
  const size = rootMeanSquare(rows.referenceSquares, rows.count);
  const error = rootMeanSquare(rows.errorSquares, rows.count);
  const readings: Reading[] = [{ measure: "rms", value: error / size, floorScale: 1, elements }];
  const about = centredSquares(rows);
  if (about) {
    const floorScale = Math.sqrt(sum(rows.referenceSquares) / about.reference);
    const value = Math.sqrt(about.error / about.reference);
    readings.push({ measure: "centred", value, floorScale, elements });
  }
  const floorScale = largest(rows.maxReference) / size;
  readings.push({ measure: "max", value: largest(rows.maxError) / size, floorScale, elements });
  return [
    ...readings,
    ...bands("rows", rows, size),
    ...(columns ? bands("channels", columns, size) : []),
    ...fillReadings(comparison),
  ];
}

/** For a reference that is zero: errors relative to `scale`, the size of honest noise. */
export function noiseReadings(comparison: Comparison, scale: number): Reading[] {
  const { rows } = comparison;
  const value = rootMeanSquare(rows.errorSquares, rows.count) / scale;
  return [{ measure: "rms", value, floorScale: 0, elements: 1 }, ...fillReadings(comparison)];
}

/**
 * How many independent parts an honest error has. Where one outlier, or the offset of one row,
 * carries most of it, it is as erratic as a single value.
 */
export function errorSpread(samples: RowSums[], withOffsets: boolean): number {
  const peakOf = (rows: RowSums): number => {
    const offsets = rows.errorSum.map((total, row) => total ** 2 / (rows.count[row] || 1));
    return Math.max(largest(rows.maxError) ** 2, withOffsets ? largest(offsets) : 0);
  };
  const total = samples.reduce((all, rows) => all + sum(rows.errorSquares), 0);
  const peaks = samples.reduce((all, rows) => all + peakOf(rows), 0);
  return peaks > 0 ? Math.round(total / peaks) : Number.POSITIVE_INFINITY;
}

/** Whether the tensor is zero wherever it was compared: its error is then minus the reference. */
export function isAllZeros({ rows }: Comparison): boolean {
  return rows.referenceSquares.every(
    (squares, row) => rows.errorSquares[row] === squares && rows.crossSum[row] === -squares,
  );
}

/** Marks the rows that tipping a near tie moves further than rounding does. */
export function tiedRows(
  errorSquares: Float64Array,
  samples: RowSums[],
  factor: number,
): Uint8Array {
  return Uint8Array.from(errorSquares, (moved, row) => {
    const noise = Math.max(...samples.map((sample) => sample.errorSquares[row] ?? 0));
    return Number(moved > factor ** 2 * noise);
  });
}
