// Measures one output of any number of cells against its reference and yardsticks.
import { compareExact, compareTensors, OCTAVE_BIAS, profileTensor } from "../native/statistics.js";
import type { OutputHeader } from "../protocol/runner.js";
import type { Measurement, OutputStatistics } from "../protocol/statistics.js";
import type { Backend } from "../protocol/vocabulary.js";
import { fillThreshold } from "../verdict/fill.js";
import { excess, needsMedian } from "../verdict/judge.js";
import { limitFor, PROFILES } from "../verdict/limit.js";
import {
  type Comparison,
  cosine,
  errorSpread,
  medianReading,
  noiseReadings,
  type Reading,
  rootMeanSquare,
  signalReadings,
  sum,
  tiedRows,
} from "../verdict/measures.js";
import { type Layout, layoutOf, without } from "../verdict/rows.js";

/** Paths of safetensors files, for one case at one precision. */
export interface Standards {
  reference: string;
  float32: string;
  samples: string[];
  tipped?: string;
  /** Leaves out the measures of single elements, rows and channels. */
  wholeOnly: boolean;
  paddingMasks: number[][][];
  backend: Backend;
}

export type OutputMeter = (file: string) => Promise<OutputStatistics>;

export class InvalidReference extends Error {}

/** The reference is zero in exact arithmetic when float32's error is this many times its size. */
const NOISE_RATIO = 100;

export function openMeter(header: OutputHeader, standards: Standards): Promise<OutputMeter> {
  const layout = layoutOf(header, standards.paddingMasks);
  const open = /float|complex/.test(header.dtype) ? openFloatMeter : openExactMeter;
  return open(header, layout, standards);
}

async function openExactMeter(
  header: OutputHeader,
  { rowWidth, realRows }: Layout,
  { reference, float32, samples, tipped }: Standards,
): Promise<OutputMeter> {
  const view = { name: header.name, rowWidth, rowMask: realRows };
  const excusedBy = [float32, ...samples, ...(tipped ? [tipped] : [])];
  const { zeros } = await profileTensor({ ...view, file: reference });
  return async (candidate) => {
    const seen = await compareExact({ ...view, reference, candidate, excusedBy });
    const detail = `${seen.differing} of ${seen.compared} values differ, first at ${seen.firstDiffering}`;
    return {
      ...header,
      kind: zeros === seen.compared ? "noise" : "exact",
      defect: seen.differing > 0 ? { kind: "exact", count: seen.differing, detail } : undefined,
      measurements: [],
      tiedShare: seen.excused > 0 ? seen.excused / seen.compared : undefined,
    };
  };
}

async function openFloatMeter(
  header: OutputHeader,
  { rowWidth, realRows, columns }: Layout,
  standards: Standards,
): Promise<OutputMeter> {
  const { reference, backend } = standards;
  const view = { name: header.name, rowWidth };
  const profile = await profileTensor({ ...view, file: reference, rowMask: realRows });
  if (profile.nan > 0) throw new InvalidReference(`${header.name} has NaN on PyTorch's own CPU.`);
  const options = {
    ...view,
    reference,
    fillThreshold: fillThreshold(profile.octaves, OCTAVE_BIAS),
  };
  const compare = (candidate: string, rowMask?: Uint8Array): ReturnType<typeof compareTensors> =>
    compareTensors({ ...options, candidate, rowMask, columns });
  const honestRuns = (rowMask?: Uint8Array): Promise<Comparison[]> =>
    Promise.all(
      [standards.float32, ...standards.samples].map(async (file) => {
        const comparison = await compare(file, rowMask);
        if (comparison.nonFinite === 0) return comparison;
        throw new InvalidReference(`${header.name} overflows in float32 on PyTorch's own CPU.`);
      }),
    );

  let honest = await honestRuns(realRows);
  const elements = sum(first(honest).rows.count);
  const noiseScale = noiseScaleOf(honest);
  const ties = await findTies(
    standards.tipped,
    honest,
    noiseScale,
    (file) => compare(file, realRows),
    backend,
  );
  const steadyRows = ties ? without(realRows, ties.rows) : realRows;
  if (ties) honest = await honestRuns(steadyRows);
  const steadyScale = noiseScaleOf(honest);
  const read = (comparison: Comparison): Reading[] => {
    if (steadyScale !== undefined) return noiseReadings(comparison, steadyScale);
    const readings = signalReadings(comparison);
    return standards.wholeOnly ? readings.filter(({ measure }) => measure === "rms") : readings;
  };
  const [float32 = [], ...yardsticks] = honest.map(read);
  const sampleRows = honest.slice(1).map((run) => run.rows);
  const [spread, centredSpread] = [errorSpread(sampleRows, true), errorSpread(sampleRows, false)];

  return async (file) => {
    const comparison = await compare(file, steadyRows);
    const measurements = read(comparison).map((reading, index) => ({
      ...reading,
      elements: Math.min(reading.elements, reading.measure === "centred" ? centredSpread : spread),
      float32: float32[index]?.value ?? 0,
      yardstick: Math.max(...yardsticks.map((sample) => sample[index]?.value ?? 0)),
      zeroValue: zeroValueOf(reading, steadyScale !== undefined),
    }));
    if (needsMedian(measurements, backend)) measurements.push(...medianOf(comparison, honest));
    let { nonFinite } = comparison;
    if (ties) {
      const tied = await compare(file, ties.rows);
      nonFinite += tied.nonFinite;
      measurements.push({ ...ties.measurement, value: errorOf(tied) / ties.size });
    }
    const detail = `${nonFinite} values are NaN or infinite where the reference is not`;
    return {
      ...header,
      kind: noiseScale === undefined ? "signal" : "noise",
      defect: nonFinite > 0 ? { kind: "non-finite", count: nonFinite, detail } : undefined,
      // The sums leave those values out, so they no longer line up with the yardstick's.
      measurements: nonFinite > 0 ? [] : worstOfEachMeasure(measurements, backend),
      cosine: noiseScale === undefined ? cosine(comparison.rows) : undefined,
      masked: realRows && describeMasked(await compare(file, without(undefined, realRows))),
      tiedShare: ties && ties.measurement.elements / elements,
    };
  };
}

function first(runs: Comparison[]): Comparison {
  const [run] = runs;
  if (!run) throw new Error("A reference has no float32 run.");
  return run;
}

const errorOf = ({ rows }: Comparison): number => rootMeanSquare(rows.errorSquares, rows.count);
const sizeOf = ({ rows }: Comparison): number => rootMeanSquare(rows.referenceSquares, rows.count);

/** Defined where the output is only noise. The float32 run comes first in `honest`. */
function noiseScaleOf(honest: Comparison[]): number | undefined {
  const size = sizeOf(first(honest));
  if (size > 0 && errorOf(first(honest)) < NOISE_RATIO * size) return undefined;
  return Math.max(...honest.map(errorOf)) || 1;
}

function medianOf(comparison: Comparison, honest: Comparison[]): Measurement[] {
  const reading = medianReading(comparison);
  if (!reading) return [];
  const [float32 = 0, ...samples] = honest.map((run) => medianReading(run)?.value ?? 0);
  return [{ ...reading, float32, yardstick: Math.max(...samples), zeroValue: 1 }];
}

function zeroValueOf({ measure, floorScale }: Reading, isNoise: boolean): number {
  if (measure === "max") return floorScale;
  return isNoise && measure !== "fill" ? 0 : 1;
}

interface Ties {
  rows: Uint8Array;
  size: number;
  measurement: Measurement;
}

async function findTies(
  tippedFile: string | undefined,
  honest: Comparison[],
  noiseScale: number | undefined,
  compare: (file: string) => Promise<Comparison>,
  backend: Backend,
): Promise<Ties | undefined> {
  if (!tippedFile) return undefined;
  const tipped = (await compare(tippedFile)).rows;
  const rows = tiedRows(
    tipped,
    honest.map((run) => run.rows),
    PROFILES[backend].factor / 2,
  );
  const within = (values: Float64Array): number => sum(values.filter((_, row) => rows[row]));
  const elements = within(tipped.count);
  if (elements === 0) return undefined;
  const moved = Math.sqrt(within(tipped.errorSquares) / elements);
  const size = noiseScale ?? (Math.sqrt(within(tipped.referenceSquares) / elements) || moved);
  const measurement = { value: 0, float32: 0, floorScale: 1, zeroValue: 1, elements };
  return { rows, size, measurement: { ...measurement, measure: "ties", yardstick: moved / size } };
}

function worstOfEachMeasure(measurements: Measurement[], backend: Backend): Measurement[] {
  const rank = (m: Measurement): number => excess({ value: m.value, limit: limitFor(m, backend) });
  const worst = new Map<string, Measurement>();
  for (const measurement of measurements) {
    const rival = worst.get(measurement.measure);
    if (!rival || rank(measurement) > rank(rival)) worst.set(measurement.measure, measurement);
  }
  // JSON has no infinity, and the largest number fails just as surely.
  return [...worst.values()].map((m) =>
    Number.isFinite(m.value) ? m : { ...m, value: Number.MAX_VALUE },
  );
}

function describeMasked(comparison: Comparison): OutputStatistics["masked"] {
  const error = errorOf(comparison) / sizeOf(comparison);
  return { elements: sum(comparison.rows.count), error: Number.isFinite(error) ? error : null };
}
