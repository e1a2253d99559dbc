import { expect, test } from "vitest";
import { leastYardstick } from "../../../src/verdict/narrow.js";

test.each([
  ["a loss that every yardstick rounds luckily", "rms", 1, "bfloat16", 1e-5, 2 ** -10],
  ["one that is exact in every yardstick", "rms", 1, "bfloat16", 0, 0],
  ["float32 weights under autocast", "rms", 1, "float32", 7e-8, 0],
  ["a lone channel that nearly cancels", "channels", 1, "float32", 0.01, 0.05],
  ["a group of many small rows", "rows", 64, "bfloat16", 0.01, 0],
])("the least yardstick for %s", (_, measure, elements, dtype, overall, least) => {
  const reading = { measure, elements, value: 0, floorScale: 5 };
  expect(leastYardstick(reading, dtype, overall)).toBe(least);
});
