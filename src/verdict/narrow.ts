// bfloat16 has so few values that every yardstick may land on the same one, and by luck on the right
// one. An error that is taken over a few values is therefore never expected to be nil.
import type { Reading } from "./measures.js";

/** Under the RMS error of one rounding to bfloat16, so that it decides only for a handful of values. */
const ONE_ROUNDING = 2 ** -10;
const FEW_LINES = 8;

/**
 * The least error that a yardstick is taken to have, in a case that computes in bfloat16. `overall`
 * is its RMS error over the whole tensor.
 */
export function leastYardstick(reading: Reading, dtype: string, overall: number): number {
  const { measure } = reading;
  // What is left of large values carries their rounding, as `floorScale` has it for float32's.
  if (measure === "rows" || measure === "channels")
    return reading.elements < FEW_LINES ? overall * reading.floorScale : 0;
  return dtype === "bfloat16" && measure !== "fill" && overall > 0 ? ONE_ROUNDING : 0;
}
