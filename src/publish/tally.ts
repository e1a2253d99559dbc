import { formatCount, formatShare } from "../lib/text.js";
import type { Tally } from "./formats.js";

export function emptyTally(): Tally {
  return { pass: 0, fail: 0, error: 0, skip: 0 };
}

export function sumOf(tally: Tally): number {
  return tally.pass + tally.fail + tally.error + tally.skip;
}

/** The denominator of every percentage: errors and skips say nothing about the backend. */
export function judgedOf(tally: Tally): number {
  return tally.pass + tally.fail;
}

export function describeSlices(tally: Tally): string {
  return `Slices: ${describeTally(tally)}. One that passes counts as a skipped model.`;
}

export function describeTally(tally: Tally): string {
  const judged = judgedOf(tally);
  const passed =
    judged === 0
      ? "none judged"
      : `${formatCount(tally.pass)} of ${formatCount(judged)} judged pass (${formatShare(tally.pass, judged)})`;
  return `${passed}; ${formatCount(tally.error)} in error, ${formatCount(tally.skip)} skipped`;
}
