// Rows of a float output that hang on a near tie, and what each of them may be.
import type { Measurement } from "../protocol/statistics.js";
import { type Comparison, isAllZeros, sum, tiedRows } from "./measures.js";

/** Files in which near ties went another way than in the reference. */
export interface TieFiles {
  /** Between them, these give each tie each of its candidates. */
  alternatives: string[];
  /** Ties settled at random. Where one gives something new, a row hangs on several ties at once. */
  mixtures: string[];
}

/** Compares two files, over the rows that the model defines. */
type Compare = (candidate: string, reference?: string) => Promise<Comparison>;

export interface TiedRows {
  rows: Uint8Array;
  elements: number;
  /** Of those, the ones whose candidates could not be listed. */
  looseElements: number;
  mayBeAllZeros: boolean;
  measure(file: string): Promise<Measurement[]>;
}

const within = (rows: Uint8Array, values: Float64Array): number =>
  sum(values.filter((_, row) => rows[row]));

function smallest(comparisons: Comparison[]): Float64Array {
  return comparisons
    .map(({ rows }) => rows.errorSquares)
    .reduce((a, b) => a.map((value, row) => Math.min(value, b[row] ?? value)));
}

/** `honest` holds the float32 run and the yardsticks, and `untipped` is the first yardstick's file. */
export async function findTiedRows(
  { alternatives, mixtures }: TieFiles,
  standards: { honest: Comparison[]; untipped: string; noiseScale?: number; factor: number },
  compare: Compare,
): Promise<TiedRows | undefined> {
  const { honest, untipped, noiseScale, factor } = standards;
  const moved = await Promise.all([...alternatives, ...mixtures].map((file) => compare(file)));
  const [first] = moved;
  if (!first) return undefined;
  const noise = honest.map((run) => run.rows);
  const farthest = moved
    .map(({ rows }) => rows.errorSquares)
    .reduce((a, b) => a.map((value, row) => Math.max(value, b[row] ?? 0)));
  const rows = tiedRows(farthest, noise, factor / 2);
  const { count, referenceSquares } = first.rows;
  if (within(rows, count) === 0) return undefined;

  const nearest = async (file: string, others: (string | undefined)[]): Promise<Float64Array> =>
    smallest(await Promise.all(others.map((other) => compare(file, other))));
  let loose = mixtures.length === 0 ? rows : new Uint8Array(rows.length);
  for (const file of mixtures) {
    const unlisted = tiedRows(await nearest(file, [untipped, ...alternatives]), noise, 1);
    loose = loose.map((known, row) => Number(known || (rows[row] && unlisted[row])));
  }
  const listed = rows.map((tied, row) => Number(tied && !loose[row]));

  const typicalNoise = Math.max(
    ...noise.map((run) => Math.sqrt(sum(run.errorSquares) / sum(run.count))),
  );
  const measurement = (
    measure: "ties" | "candidates",
    among: Uint8Array,
    errors: Float64Array,
  ): Measurement[] => {
    const elements = within(among, count);
    if (elements === 0) return [];
    const rms = (squares: Float64Array): number => Math.sqrt(within(among, squares) / elements);
    const size = noiseScale ?? (rms(referenceSquares) || rms(farthest));
    const rounding = Math.max(typicalNoise, ...noise.map((run) => rms(run.errorSquares)));
    const yardstick = (measure === "ties" ? rms(farthest) : rounding) / size;
    const floorScale = Math.max(1, rms(farthest) / size);
    return [
      {
        measure,
        value: rms(errors) / size,
        yardstick,
        float32: 0,
        floorScale,
        zeroValue: 1,
        elements,
      },
    ];
  };
  return {
    rows,
    elements: within(rows, count),
    looseElements: within(loose, count),
    mayBeAllZeros: moved.some(isAllZeros),
    measure: async (file) => [
      ...measurement("ties", loose, await nearest(file, [undefined])),
      ...measurement("candidates", listed, await nearest(file, [undefined, ...alternatives])),
    ],
  };
}
