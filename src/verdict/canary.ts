import type { Canary } from "../protocol/conditions.js";
import { PRECISIONS } from "../protocol/vocabulary.js";

/** Neighbouring levels differ by far more than this. */
const TOLERATED_RATIO = 4;

/** Says why verdicts from this device would mean nothing, if they would. */
export function canaryFault(canary: Canary, executions: number): string | undefined {
  if (executions < PRECISIONS.length) return "the device ran none of the canary's products";
  for (const level of PRECISIONS) {
    const product = canary.products.find(({ precision }) => precision === level);
    if (!product) return `the canary has no product at ${level}`;
    const ratio = product.error / product.expected;
    // Nothing is too exact for highest: there the order of a sum alone moves the error.
    const tooExact = level !== "highest" && ratio < 1 / TOLERATED_RATIO;
    if (tooExact || !(ratio <= TOLERATED_RATIO)) {
      const [seen, wanted] = [product.error, product.expected].map((x) => x.toExponential(1));
      return `the backend ignores the precision level: at ${level} a product's error is ${seen}, not about ${wanted}`;
    }
  }
  return undefined;
}
