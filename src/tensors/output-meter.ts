// Measures one output of any number of cells against its reference and yardsticks.

import type { OutputHeader } from "../protocol/runner.js";
import type { Measurement, OutputStatistics } from "../protocol/statistics.js";
import type { Backend } from "../protocol/vocabulary.js";
import { fillThreshold } from "../verdict/fill.js";
import { excess, needsMedian } from "../verdict/judge.js";
import { leastScale, scaleReading } from "../verdict/kinks.js";
import { limitFor, PROFILES } from "../verdict/limit.js";
import {
  type Comparison,
  cosine,
  errorSpread,
  isAllZeros,
  medianReading,
  noiseReadings,
  type Reading,
  rootMeanSquare,
  signalReadings,
  sum,
} from "../verdict/measures.js";
import { leastYardstick } from "../verdict/narrow.js";
import { type Layout, layoutOf, without } from "../verdict/rows.js";
import { findTiedRows, type TieFiles } from "../verdict/ties.js";
import { compareExact, compareTensors, OCTAVE_BIAS, profileTensor } from "./statistics.js";

/** Paths of safetensors files, for one case at one precision. */
export interface Standards {
  reference: string;
  float32: string;
  samples: string[];
  ties: TieFiles;
  /** Leaves out the measures of single elements, rows and channels. */
  wholeOnly: boolean;
  /** A ReLU or a max pool may tip, which also leaves those out, and brings in `scale`. */
  kinked: boolean;
  /** The case computes in bfloat16. */
  narrow: boolean;
  /** For each row, where PyTorch's own runs disagree in some. */
  undefinedMarks?: Float64Array;
  backend: Backend;
}

export type OutputMeter = (file: string) => Promise<OutputStatistics>;

export class InvalidReference extends Error {}

/** The reference is zero in exact arithmetic when float32's error is this many times its size. */
const NOISE_RATIO = 100;

export function openMeter(header: OutputHeader, standards: Standards): Promise<OutputMeter> {
  const layout = layoutOf(header, standards.undefinedMarks);
  const open = /float|complex/.test(header.dtype) ? openFloatMeter : openExactMeter;
  return open(header, layout, standards);
}

async function openExactMeter(
  header: OutputHeader,
  { rowWidth }: Layout,
  { reference, float32, samples, ties, backend }: Standards,
): Promise<OutputMeter> {
  const view = { name: header.name, rowWidth };
  // Rounding that moves an integer other than through a choice leaves no list of candidates.
  const mixtures = [float32, ...samples, ...ties.mixtures];
  const allowed = { alternatives: ties.alternatives, mixtures, factor: PROFILES[backend].factor };
  const { zeros } = await profileTensor({ ...view, file: reference });
  return async (candidate) => {
    const seen = await compareExact({ ...view, ...allowed, reference, candidate });
    const detail = `${seen.differing} of ${seen.compared} values differ, first at ${seen.firstDiffering}`;
    return {
      ...header,
      kind: zeros === seen.compared ? "noise" : "exact",
      defect: seen.differing > 0 ? { kind: "exact", count: seen.differing, detail } : undefined,
      measurements: [],
      ...(seen.tied > 0 && {
        tiedShare: seen.tied / seen.compared,
        looseShare: seen.loose / seen.compared,
      }),
    };
  };
}

async function openFloatMeter(
  header: OutputHeader,
  { rowWidth, definedRows, finiteRows, columns }: Layout,
  standards: Standards,
): Promise<OutputMeter> {
  const { reference, backend } = standards;
  const view = { name: header.name, rowWidth };
  const profile = await profileTensor({ ...view, file: reference, rowMask: definedRows });
  if (profile.nan > 0) throw new InvalidReference(`${header.name} has NaN on PyTorch's own CPU.`);
  const options = { ...view, columns, fillThreshold: fillThreshold(profile.octaves, OCTAVE_BIAS) };
  const compare = (
    candidate: string,
    rowMask?: Uint8Array,
    against = reference,
  ): ReturnType<typeof compareTensors> =>
    compareTensors({ ...options, reference: against, candidate, rowMask });
  const honestRuns = (rowMask?: Uint8Array): Promise<Comparison[]> =>
    Promise.all(
      [standards.float32, ...standards.samples].map(async (file) => {
        const comparison = await compare(file, rowMask);
        if (comparison.nonFinite === 0) return comparison;
        throw new InvalidReference(`${header.name} overflows in float32 on PyTorch's own CPU.`);
      }),
    );

  const whole = await honestRuns(definedRows);
  const elements = sum(first(whole).rows.count);
  const noiseScale = noiseScaleOf(whole);
  const ties = await findTiedRows(
    standards.ties,
    {
      honest: whole,
      untipped: standards.samples[0] ?? reference,
      noiseScale,
      factor: PROFILES[backend].factor,
    },
    (file, against) => compare(file, definedRows, against),
  );
  const neverZeros = noiseScale === undefined && !whole.some(isAllZeros) && !ties?.mayBeAllZeros;
  const steadyRows = ties ? without(definedRows, ties.rows) : definedRows;
  const honest = ties ? await honestRuns(steadyRows) : whole;
  const steadyScale = noiseScaleOf(honest);
  const read = (comparison: Comparison): Reading[] => {
    if (steadyScale !== undefined) return noiseReadings(comparison, steadyScale);
    const readings = signalReadings(comparison);
    const ofWhole = readings.filter(({ measure }) => measure === "rms");
    if (standards.kinked) return [...ofWhole, scaleReading(comparison)];
    return standards.wholeOnly ? ofWhole : readings;
  };
  const [float32 = [], ...yardsticks] = honest.map(read);
  const yardstickAt = (index: number): number =>
    Math.max(...yardsticks.map((sample) => sample[index]?.value ?? 0));
  const luckyScale = standards.kinked ? Math.max(...honest.map((run) => leastScale(run.rows))) : 0;
  const least = (reading: Reading): number =>
    Math.max(
      reading.measure === "scale" ? luckyScale : 0,
      standards.narrow && steadyScale === undefined
        ? leastYardstick(reading, header.dtype, yardstickAt(0))
        : 0,
    );
  const sampleRows = honest.slice(1).map((run) => run.rows);
  const [spread, centredSpread] = [errorSpread(sampleRows, true), errorSpread(sampleRows, false)];
  let medians: ReturnType<typeof honestMedians> | undefined;

  return async (file) => {
    const everyRow = await compare(file, definedRows);
    const comparison = ties ? await compare(file, steadyRows) : everyRow;
    const measurements = read(comparison).map((reading, index) => ({
      ...reading,
      elements: Math.min(reading.elements, reading.measure === "centred" ? centredSpread : spread),
      float32: float32[index]?.value ?? 0,
      yardstick: Math.max(yardstickAt(index), least(reading)),
      zeroValue: zeroValueOf(reading, steadyScale !== undefined),
    }));
    const median = needsMedian(measurements, backend) && medianReading(comparison);
    if (median) {
      medians ??= honestMedians(honest);
      measurements.push({ ...median, ...medians, zeroValue: 1 });
    }
    measurements.push(...((await ties?.measure(file)) ?? []));
    const masked = finiteRows && (await compare(file, finiteRows));
    const nonFinite = everyRow.nonFinite + (masked?.nonFinite ?? 0);
    return {
      ...header,
      kind: noiseScale === undefined ? "signal" : "noise",
      defect: floatDefect(nonFinite, neverZeros && isAllZeros(everyRow) ? elements : 0),
      // The sums leave those values out, so they no longer line up with the yardstick's.
      measurements: nonFinite > 0 ? [] : worstOfEachMeasure(measurements, backend),
      cosine: noiseScale === undefined ? cosine(comparison.rows) : undefined,
      masked: masked && definedRows && describeMasked(masked, definedRows, rowWidth),
      ...(ties && {
        tiedShare: ties.elements / elements,
        looseShare: ties.looseElements / elements,
      }),
    };
  };
}

function floatDefect(nonFinite: number, zeros: number): OutputStatistics["defect"] {
  if (nonFinite > 0) {
    const detail = `${nonFinite} values are NaN or infinite where the reference is not`;
    return { kind: "non-finite", count: nonFinite, detail };
  }
  const detail = "it is all zeros, which no correct arithmetic gives";
  return zeros > 0 ? { kind: "zeros", count: zeros, detail } : undefined;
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

function honestMedians(honest: Comparison[]): Pick<Measurement, "float32" | "yardstick"> {
  const [float32 = 0, ...samples] = honest.map((run) => medianReading(run)?.value ?? 0);
  return { float32, yardstick: Math.max(...samples) };
}

function zeroValueOf({ measure, floorScale }: Reading, isNoise: boolean): number {
  if (measure === "max") return floorScale;
  return isNoise && measure !== "fill" ? 0 : 1;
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

function describeMasked(
  comparison: Comparison,
  definedRows: Uint8Array,
  rowWidth: number,
): OutputStatistics["masked"] {
  const error = errorOf(comparison) / sizeOf(comparison);
  const elements = definedRows.filter((defined) => !defined).length * rowWidth;
  return { elements, error: Number.isFinite(error) ? error : null };
}
