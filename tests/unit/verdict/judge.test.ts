import fc from "fast-check";
import { expect, test } from "vitest";
import { canaryFault } from "../../../src/verdict/canary.js";
import { fillThreshold } from "../../../src/verdict/fill.js";
import { isWithinLuck, judge } from "../../../src/verdict/judge.js";
import { injectedFunctionErrors } from "../../../src/verdict/limit.js";
import { layoutOf } from "../../../src/verdict/rows.js";

function output(measurement, rest = {}) {
  const base = {
    measure: "rms",
    value: 0,
    yardstick: 1e-3,
    float32: 1e-7,
    floorScale: 1,
    zeroValue: 1,
    elements: 1e6,
  };
  return {
    name: "y",
    dtype: "float32",
    shape: [1000, 1000],
    kind: "signal",
    measurements: [{ ...base, ...measurement }],
    ...rest,
  };
}
const verdictOf = (...outputs) => judge(outputs, "cpu").reason ?? "pass";

test.each([
  ["just inside four times the yardstick", { value: 3.9e-3 }, "pass"],
  ["just outside it", { value: 4.1e-3 }, "mismatch"],
  ["float32's error, where that is the larger", { value: 3e-2, float32: 1e-2 }, "pass"],
  ["inside the relative floor", { value: 9e-7, yardstick: 0, float32: 0 }, "pass"],
  ["outside it", { value: 2e-6, yardstick: 0, float32: 0 }, "mismatch"],
  ["a limit that zeros meet", { value: 0.1, yardstick: 0.6 }, "inconclusive"],
  ["inside half of such a limit, which zeros miss", { value: 0.35, yardstick: 0.3 }, "pass"],
  ["outside that half", { value: 0.7, yardstick: 0.3 }, "inconclusive"],
  ["zeros themselves, under such a limit", { value: 1, yardstick: 0.3 }, "inconclusive"],
  ["a NaN error", { value: Number.NaN }, "mismatch"],
  ["a NaN limit", { yardstick: Number.NaN }, "inconclusive"],
  ["an infinite limit", { yardstick: Number.POSITIVE_INFINITY }, "inconclusive"],
])("%s", (_, measurement, expected) => {
  expect(verdictOf(output(measurement))).toBe(expected);
});

test("noise alone, or no output at all, proves nothing", () => {
  const noise = output({ value: 1, yardstick: 1, zeroValue: 0 }, { kind: "noise" });
  expect(verdictOf()).toBe("inconclusive");
  expect(verdictOf(noise)).toBe("inconclusive");
  expect(verdictOf(noise, output({}))).toBe("pass");
});

test("one bad output fails a cell, wherever it stands among good ones", () => {
  const good = fc.array(
    fc.double({ min: 0, max: 3e-3, noNaN: true }).map((value) => output({ value })),
  );
  const bad = output({ value: 5e-3 }, { name: "bad" });
  fc.assert(
    fc.property(good, good, (before, after) => {
      expect(judge([...before, bad, ...after], "cpu")).toMatchObject({
        status: "fail",
        error: 5e-3,
        decidedBy: { output: "bad" },
      });
    }),
    { seed: 1 },
  );
});

test("a backend that ignores the precision fails the canary", () => {
  const expected = { medium: 2e-3, high: 4e-6, highest: 8e-8 };
  const canary = (errors) => ({
    products: Object.keys(expected).map((precision, i) => ({
      precision,
      error: errors[i],
      expected: expected[precision],
    })),
    functionErrors: {},
  });
  expect(canaryFault(canary([2e-3, 4e-6, 8e-8]), 3)).toBeUndefined();
  expect(canaryFault(canary([1e-7, 1e-7, 1e-7]), 3)).toContain(
    "ignores the precision level: at medium",
  );
  expect(canaryFault(canary([2e-3, 2e-3, 2e-3]), 3)).toContain("at high");
  expect(canaryFault(canary([2e-3, 4e-6, Number.NaN]), 3)).toContain("at highest");
  expect(canaryFault(canary([2e-3, 4e-6, 8e-8]), 0)).toContain("ran none");
});

test("the yardstick imitates a device's functions only up to the cap", () => {
  expect(injectedFunctionErrors({ exp: 3e-8, tanh: 2e-5, erf: 0.1 }, "tpu")).toEqual({
    tanh: 2e-5,
    erf: 1e-4,
  });
});

test.each([
  ["one fill", [-3, 0, 2, 29], 2 ** 29],
  ["two kinds of fill", [0, 2, 13, 127], 2 ** 13],
  ["values that are simply large", [2, 12, 14, 16, 17, 18], Number.POSITIVE_INFINITY],
  ["nothing but one large value", [29], Number.POSITIVE_INFINITY],
])("the fill threshold of %s", (_, used, expected) => {
  const octaves = new Float64Array(256);
  for (const octave of used) octaves[octave + 100] = 1;
  expect(fillThreshold(octaves, 100)).toBe(expected);
});

test("rows that the model does not define keep their own width, however narrow", () => {
  const header = { name: "y", dtype: "float32", shape: [3, 2] };
  const { rowWidth, definedRows, finiteRows } = layoutOf(header, [0, 1, 2]);
  expect([rowWidth, [...definedRows], [...finiteRows]]).toEqual([2, [1, 0, 0], [0, 1, 0]]);
  expect(layoutOf(header).definedRows).toBeUndefined();
});

test("a fault of both calls is named in the first, and one of the second alone still fails", () => {
  const second = output({ value: 9 }, { name: "second:y" });
  expect(judge([output({ value: 1 }), second], "cpu").decidedBy.output).toBe("y");
  expect(judge([output({}), second], "cpu")).toMatchObject({
    status: "fail",
    decidedBy: { output: "second:y" },
  });
});

test.each([
  ["one value of a gradient", { measure: "max", value: 7e-3 }, "step2:gradient:w", true],
  ["a group of its channels", { measure: "channels", value: 5e-3 }, "gradient:w", true],
  ["that value, far off", { measure: "max", value: 9e-3 }, "gradient:w", false],
  ["the whole gradient", { measure: "rms", value: 5e-3 }, "gradient:w", false],
  ["one value of an output", { measure: "max", value: 5e-3 }, "logits", false],
])("whether luck in bfloat16 can explain %s", (_, measurement, name, expected) => {
  const outputs = [output({}), output(measurement, { name })];
  expect(verdictOf(...outputs)).toBe("mismatch");
  expect(isWithinLuck(outputs, "cpu")).toBe(expected);
  const missing = output({}, { defect: { kind: "missing", count: 1, detail: "" } });
  expect(isWithinLuck([...outputs, missing], "cpu")).toBe(false);
});
