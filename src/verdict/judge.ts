import { formatError } from "../lib/text.js";
import type { Judgement } from "../protocol/facts.js";
import type { CellResult } from "../protocol/results.js";
import {
  FROM_BACKWARD,
  LATER_CALL,
  type Measurement,
  type OutputStatistics,
} from "../protocol/statistics.js";
import type { Backend, Precision } from "../protocol/vocabulary.js";
import { limitFor } from "./limit.js";

type Check = NonNullable<CellResult["decidedBy"]>;

const WORDS: Record<Measurement["measure"], string> = {
  rms: "error",
  centred: "error about the row means",
  max: "largest single error",
  rows: "error in a group of rows",
  channels: "error in a group of channels",
  median: "error of the median row or channel",
  scale: "error in its overall scale",
  fill: "error at mask-fill positions",
  ties: "error in rows with near ties",
  candidates: "distance of tied rows from every one of their candidates",
  values: "error of the worst value",
};
/** An output that mostly hangs on near ties is not vouched for by the rest of it. */
const MOST_TIED_SHARE = 0.5;
const BROAD_MEASURES: Measurement["measure"][] = [
  "rms",
  "centred",
  "median",
  "candidates",
  "values",
];
/** A hundred times the ratio of each level's rounding to float32's, which every limit covers. */
const MOST_HIDDEN_EXCESS = { medium: 100 * 2 ** 16, high: 100 * 2 ** 8, highest: 100 };
/** Of a part of a tensor, whose error may come from a single rounding. */
const PART_MEASURES = ["max", "rows", "channels"];
/** Honest bfloat16 runs of MiniLM have been seen at 1.4 times such a limit. */
const MOST_ERRATIC_EXCESS = 2;

/** How far along to its limit a value is. Anything that is not a number is past it. */
export function excess({ value, limit }: Pick<Check, "value" | "limit">): number {
  if (!Number.isFinite(value) || !Number.isFinite(limit)) return Number.POSITIVE_INFINITY;
  return value === 0 ? 0 : value / limit;
}

/** Whether products that the yardstick missed could, by their rounding, explain a mismatch. */
export function isWithinRounding({ decidedBy }: Judgement, precision: Precision): boolean {
  return decidedBy !== undefined && excess(decidedBy) <= MOST_HIDDEN_EXCESS[precision];
}

/**
 * Whether all that is over its limit is a part of a gradient, and only slightly. A few large
 * activations carry a gradient, so in bfloat16 a few roundings decide that, and luck may.
 */
export function isWithinLuck(outputs: OutputStatistics[], backend: Backend): boolean {
  const isErratic = (check: Check): boolean =>
    FROM_BACKWARD.test(check.output) &&
    PART_MEASURES.includes(check.measure) &&
    excess(check) <= MOST_ERRATIC_EXCESS;
  return outputs.every(
    (output) =>
      !output.defect &&
      checks(output, backend).every((check) => excess(check) <= 1 || isErratic(check)),
  );
}

function worst<T>(items: T[], size: (item: T) => number): T | undefined {
  return items.reduce<T | undefined>(
    (a, b) => (a === undefined || size(b) > size(a) ? b : a),
    undefined,
  );
}

function checks(output: OutputStatistics, backend: Backend): Check[] {
  return output.measurements.map((measurement) => ({
    output: output.name,
    measure: measurement.measure,
    value: measurement.value,
    limit: limitFor(measurement, backend),
  }));
}

/** Whether this output met a limit that zeros would have missed: its own, or else half of that. */
function isConclusive(output: OutputStatistics, backend: Backend): boolean {
  const catches = (m: Measurement): boolean =>
    [limitFor(m, backend), limitFor(m, backend) / 2].some(
      (limit) => m.value <= limit && limit < m.zeroValue,
    );
  const ties = output.measurements.find(({ measure }) => measure === "ties");
  if ((output.looseShare ?? output.tiedShare ?? 0) > MOST_TIED_SHARE)
    return ties !== undefined && catches(ties);
  // The other measures can catch zeros by one outlier, and still be blind to everything else.
  const broad = output.measurements.filter((m) => BROAD_MEASURES.includes(m.measure));
  return output.kind === "exact" || broad.some(catches);
}

/** Whether rounding blinds the measures of the whole, though the output is still mostly signal. */
export function needsMedian(measurements: Measurement[], backend: Backend): boolean {
  const whole = measurements.filter((m) => BROAD_MEASURES.includes(m.measure));
  return (
    whole.every((m) => m.zeroValue <= limitFor(m, backend)) &&
    whole.some((m) => Math.max(m.yardstick, m.float32) < m.zeroValue)
  );
}

function headline(
  outputs: OutputStatistics[],
  backend: Backend,
): Pick<Judgement, "error" | "limit"> {
  const plain = outputs
    .filter(({ kind }) => kind === "signal")
    .flatMap((output) => {
      const { tiedShare = 0, looseShare = tiedShare } = output;
      const tied = looseShare > tiedShare / 2 ? "ties" : "candidates";
      const measure = tiedShare > MOST_TIED_SHARE ? tied : "rms";
      return (
        checks(output, backend).find((check) => [measure, "values"].includes(check.measure)) ?? []
      );
    });
  const largest = worst(plain, ({ value }) => value);
  return largest ? { error: largest.value, limit: largest.limit } : {};
}

function inconclusive(message: string): Judgement {
  return { status: "error", reason: "inconclusive", stage: "compare", message };
}

/** The verdict on one cell's outputs. It reads only what the store keeps. */
export function judge(outputs: OutputStatistics[], backend: Backend): Judgement {
  // What is wrong from the start is named there, though the second call repeats it.
  const first = judgeTogether(
    outputs.filter(({ name }) => !LATER_CALL.test(name)),
    backend,
  );
  return first.status === "fail" ? first : judgeTogether(outputs, backend);
}

function judgeTogether(outputs: OutputStatistics[], backend: Backend): Judgement {
  const decidedBy = worst(
    outputs.flatMap((output) => checks(output, backend)),
    excess,
  );
  const figures = { ...headline(outputs, backend), decidedBy };
  const mismatch = { status: "fail", reason: "mismatch", stage: "compare" } as const;

  const exampleIn = (output: string): string => {
    const { example } = outputs.find(({ name }) => name === output) ?? {};
    return example ? `; ${example}` : "";
  };

  const defective = outputs.find(({ defect }) => defect);
  if (defective?.defect) {
    const { kind, count, detail } = defective.defect;
    const check = { output: defective.name, measure: kind, value: count, limit: 0 };
    const message = `${defective.name}: ${detail}${exampleIn(defective.name)}.`;
    return { ...figures, ...mismatch, message, decidedBy: check };
  }
  if (decidedBy && !Number.isFinite(decidedBy.limit)) {
    return inconclusive(`${decidedBy.output}: the yardstick gives no finite limit.`);
  }
  if (decidedBy && excess(decidedBy) > 1) {
    const [value, limit] = [decidedBy.value, decidedBy.limit].map(formatError);
    const what = WORDS[decidedBy.measure as Measurement["measure"]];
    const message = `${decidedBy.output}: the ${what} is ${value}, over its limit of ${limit}${exampleIn(decidedBy.output)}.`;
    return { ...figures, ...mismatch, message };
  }

  const judged = outputs.filter(({ kind }) => kind !== "noise");
  if (judged.length === 0) {
    return { ...figures, ...inconclusive("The model has no output other than zeros to compare.") };
  }
  const blind = judged.find((output) => !isConclusive(output, backend));
  if (blind) {
    const message = `${blind.name}: rounding alone moves it so far that zeros would pass too.`;
    return { ...figures, ...inconclusive(message) };
  }
  return { ...figures, status: "pass" };
}
