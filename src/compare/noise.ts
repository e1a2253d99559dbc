import type { CellTimings } from "./timings.js";

export type TimingVerdict = "regressed" | "improved" | "inconclusive" | "unchanged";

export interface Judgement {
  verdict: TimingVerdict;
  note?: string;
}

/* Changes and noise are natural logarithms of ratios, so that slower and faster are symmetric. */

const LARGE = Math.log(1.25);
const SIGMAS = 3;
/** Run-to-run noise: assumed until a cell has a history, and the least that a history may claim. */
const ASSUMED_NOISE = 0.1;
const LEAST_NOISE = 0.04;
/** A first execution is one sample, so nothing within a run warns of a bad one. */
const LEAST_FIRST_NOISE = 0.1;
const LEAST_HISTORY = 5;
const LEAST_SAMPLES = 3;
/** For a normal distribution: sigmas in an interquartile range, and a median's relative error. */
const IQR_SIGMAS = 1.349;
const MEDIAN_ERROR = 1.253;

/**
 * The standard deviation of one run's figure, from the steps between consecutive runs. A past
 * regression is then one large step, not a lasting distance from the mean.
 */
function runToRunNoise(values: readonly number[]): number | undefined {
  if (values.length < LEAST_HISTORY) return undefined;
  const steps = values.slice(1).map((value, index) => Math.log(value / (values[index] ?? value)));
  const meanStep = steps.reduce((sum, step) => sum + Math.abs(step), 0) / steps.length;
  return (meanStep * Math.sqrt(Math.PI)) / 2;
}

function judge(change: number, noise: number, control: number | undefined): Judgement {
  if (Math.abs(change) < LARGE) return { verdict: "unchanged" };
  const bound = Math.max(LARGE, SIGMAS * noise);
  if (!(Math.abs(change) > bound)) {
    return {
      verdict: "inconclusive",
      note: `noise alone can reach ${Math.exp(bound).toFixed(2)}x`,
    };
  }
  const direction = Math.sign(change);
  if (control !== undefined && direction * (change - Math.log(control)) < LARGE) {
    const note = `PyTorch's CPU step also moved ${control.toFixed(2)}x, so the machine's load differed`;
    return { verdict: "inconclusive", note };
  }
  return { verdict: direction > 0 ? "regressed" : "improved" };
}

function medianNoise(cell: CellTimings, betweenRuns: number | undefined): number {
  const within = cell.spreadMs / IQR_SIGMAS / cell.medianMs;
  // Samples of one run share the machine's state, so more of them cannot average this part away.
  const between = Math.max(within / 2, betweenRuns === undefined ? ASSUMED_NOISE : LEAST_NOISE);
  return Math.hypot(
    (MEDIAN_ERROR * within) / Math.sqrt(cell.samples),
    Math.max(between, betweenRuns ?? 0),
  );
}

/** `earlier`: the same cell in the runs before `before`, newest first. */
export function judgeSteady(
  before: CellTimings,
  after: CellTimings,
  earlier: readonly CellTimings[],
  control?: number,
): Judgement {
  if (before.recompilations + after.recompilations > 0) {
    return { verdict: "inconclusive", note: "it recompiled while being timed" };
  }
  if (Math.min(before.samples, after.samples) < LEAST_SAMPLES) {
    return { verdict: "inconclusive", note: "too few samples" };
  }
  const clean = [before, ...earlier].filter((cell) => cell.recompilations === 0);
  const betweenRuns = runToRunNoise(clean.map((cell) => cell.medianMs));
  const noise = Math.hypot(medianNoise(before, betweenRuns), medianNoise(after, betweenRuns));
  return judge(Math.log(after.medianMs / before.medianMs), noise, control);
}

export function judgeFirst(
  before: CellTimings,
  after: CellTimings,
  earlier: readonly CellTimings[],
  control?: number,
): Judgement {
  const change = Math.log(after.firstMs / before.firstMs);
  const betweenRuns = runToRunNoise([before, ...earlier].map((cell) => cell.firstMs));
  if (betweenRuns !== undefined) {
    return judge(change, Math.SQRT2 * Math.max(LEAST_FIRST_NOISE, betweenRuns), control);
  }
  if (Math.abs(change) < LARGE) return { verdict: "unchanged" };
  return { verdict: "inconclusive", note: `one sample; needs a history of ${LEAST_HISTORY} runs` };
}
