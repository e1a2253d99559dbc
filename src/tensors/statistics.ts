import { createRequire } from "node:module";
import { logToStderr } from "../toolchain/bootstrap/base.js";
import { ensureStatisticsAddon } from "../toolchain/native-build.js";
import { findTensor, type StoredTensor, storedTensors } from "./safetensors.js";

export const OCTAVE_BIAS = 1023;

export interface TensorInfo {
  name: string;
  /** As safetensors spells it: `F32`, `BF16`, `I64`, `BOOL`. */
  dtype: string;
  shape: number[];
}

/** A tensor, seen as rows of `rowWidth` elements. */
export interface RowView {
  name: string;
  rowWidth: number;
  /** One entry a row; 0 leaves the row out of everything. */
  rowMask?: Uint8Array;
}

/** Two files, in which the tensor has one shape but may have two dtypes. */
export interface FilePair {
  reference: string;
  candidate: string;
}

export interface TensorProfile {
  nan: number;
  infinite: number;
  zeros: number;
  /**
   * `octaves[e + OCTAVE_BIAS]` counts the finite non-zero values with floor(log2|x|) = e.
   * Index 0 takes float64's subnormals.
   */
  octaves: Float64Array;
}

/** One entry a row. The error is candidate minus reference; maxima are of absolute values. */
export interface RowSums {
  count: Float64Array;
  referenceSum: Float64Array;
  referenceSquares: Float64Array;
  errorSum: Float64Array;
  errorSquares: Float64Array;
  /** The sum of reference times error. */
  crossSum: Float64Array;
  maxError: Float64Array;
  maxReference: Float64Array;
}

export type ColumnSums = Pick<RowSums, "count" | "referenceSquares" | "errorSquares">;

/** Non-finite positions, matching infinities and fill stay out of `rows` and `columns`. */
export interface TensorComparison {
  /** Positions with a NaN on either side, or an infinity that the other side lacks. */
  nonFinite: number;
  /** Finite positions whose reference is at least `fillThreshold` in magnitude. */
  fill: { count: number; maxRelativeError: number };
  rows: RowSums;
  columns?: ColumnSums;
}

export interface ExactComparison {
  /** Positions in unmasked rows, tied ones included. */
  compared: number;
  differing: number;
  /** Positions at which a near tie allows more than one value. */
  tied: number;
  /** Of those, the ones whose candidates could not be listed. */
  loose: number;
  /** An index into the flattened tensor. */
  firstDiffering: number | null;
}

interface Rows {
  count: number;
  width: number;
  mask?: Uint8Array;
}

interface Addon {
  read(tensor: StoredTensor): Promise<Float64Array>;
  profile(rows: Rows, tensor: StoredTensor): Promise<TensorProfile>;
  compare(
    rows: Rows,
    reference: StoredTensor,
    candidate: StoredTensor,
    fillThreshold: number,
    columns: boolean,
  ): Promise<TensorComparison>;
  compareExact(
    rows: Rows,
    reference: StoredTensor,
    candidate: StoredTensor,
    alternatives: StoredTensor[],
    mixtures: StoredTensor[],
    factor: number,
  ): Promise<ExactComparison>;
}

let loading: Promise<Addon> | undefined;

function addon(): Promise<Addon> {
  loading ??= ensureStatisticsAddon(logToStderr).then(createRequire(import.meta.url));
  return loading;
}

function rowsOf({ elements }: StoredTensor, { name, rowWidth, rowMask }: RowView): Rows {
  const count = elements === 0 ? 0 : elements / rowWidth;
  if (![count, rowWidth].every((size) => Number.isInteger(size) && size >= 0)) {
    throw new RangeError(`The ${elements} elements of ${name} do not form rows of ${rowWidth}.`);
  }
  if (rowMask && rowMask.length !== count) {
    throw new RangeError(`${name} has ${count} rows, but its mask has ${rowMask.length}.`);
  }
  return { count, width: rowWidth, mask: rowMask };
}

async function findCounterpart(file: string, reference: StoredTensor): Promise<StoredTensor> {
  const { name, shape } = reference;
  const tensor = await findTensor(file, name);
  if (tensor.shape.join() === shape.join()) return tensor;
  throw new Error(`${name} is [${tensor.shape}] in ${file}, but [${shape}] in the reference.`);
}

export async function listTensors(file: string): Promise<TensorInfo[]> {
  const tensors = [...(await storedTensors(file)).values()];
  return tensors.map(({ name, dtype, shape }) => ({ name, dtype, shape: [...shape] }));
}

/** Copies the tensor, so it is for small ones such as masks. */
export async function readTensor(options: { file: string; name: string }): Promise<Float64Array> {
  return (await addon()).read(await findTensor(options.file, options.name));
}

export async function profileTensor(options: RowView & { file: string }): Promise<TensorProfile> {
  const tensor = await findTensor(options.file, options.name);
  return (await addon()).profile(rowsOf(tensor, options), tensor);
}

export async function compareTensors(
  options: RowView & FilePair & { fillThreshold: number; columns: boolean },
): Promise<TensorComparison> {
  const { fillThreshold, columns } = options;
  if (!(fillThreshold > 0)) {
    throw new RangeError(`The fill threshold must be above zero, not ${fillThreshold}.`);
  }
  const reference = await findTensor(options.reference, options.name);
  const candidate = await findCounterpart(options.candidate, reference);
  const rows = rowsOf(reference, options);
  return (await addon()).compare(rows, reference, candidate, fillThreshold, columns);
}

/**
 * Exact on 64-bit integers too. A position may hold the reference's value, or that of any of the
 * `alternatives`. Where one of the `mixtures` has yet another, the list is not whole, and it may
 * lie up to `factor` times as far from the reference as any of them does.
 */
export async function compareExact(
  options: RowView & FilePair & { alternatives: string[]; mixtures: string[]; factor: number },
): Promise<ExactComparison> {
  const reference = await findTensor(options.reference, options.name);
  const within = (files: string[]): Promise<StoredTensor[]> =>
    Promise.all(files.map((file) => findCounterpart(file, reference)));
  return (await addon()).compareExact(
    rowsOf(reference, options),
    reference,
    await findCounterpart(options.candidate, reference),
    await within(options.alternatives),
    await within(options.mixtures),
    options.factor,
  );
}
