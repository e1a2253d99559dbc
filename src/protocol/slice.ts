// What is said of a slice. It needs no zod, so that the reports can read it too.
import { formatCount } from "../lib/text.js";
import type { Result, Slice } from "./results.js";
import type { Status } from "./vocabulary.js";

/** For example `0-2, 5`. */
function ranges(numbers: readonly number[]): string {
  const all = new Set(numbers);
  const ends = numbers.filter((number) => !all.has(number + 1));
  return numbers
    .filter((number) => !all.has(number - 1))
    .map((start, position) => (start === ends[position] ? start : `${start}-${ends[position]}`))
    .join(", ");
}

export function describeSlice({ layers, experts, tokens }: Slice): string {
  const first = Object.entries({ experts, tokens }).flatMap(([noun, part]) =>
    part ? `the first ${formatCount(part.kept)} of ${formatCount(part.of)} ${noun}` : [],
  );
  const stacks = layers.map(({ stack, kept, of }) => `layers ${ranges(kept)} of ${of} in ${stack}`);
  return [...stacks, ...first].join("; ");
}

/** For counts of models. A fault in a slice is the whole model's, but a pass leaves it unchecked. */
export function wholeStatus({ status, weights }: Pick<Result, "status" | "weights">): Status {
  return weights === "sliced" && status === "pass" ? "skip" : status;
}
