import fc from "fast-check";
import { expect, test } from "vitest";
import { comparePerformance } from "../../../src/compare/performance.js";
import type { CellTimings, ModelTimings, RunTimings } from "../../../src/compare/timings.js";
import { CONDITIONS } from "../../support/sample-runs.js";

const CELL: CellTimings = {
  id: "forward/default/strict/medium",
  medianMs: 100,
  spreadMs: 5,
  samples: 15,
  recompilations: 0,
  firstMs: 2000,
  compilations: 10,
};

function run(
  cell: Partial<CellTimings> = {},
  model: Partial<ModelTimings> = {},
  conditions = CONDITIONS,
): RunTimings {
  const base = { id: "m", key: "m", reused: false, input: "2x32 float32", targets: [] };
  return {
    run: { id: "r", backend: "cpu", conditions },
    models: [{ ...base, cells: [{ ...CELL, ...cell }], ...model }],
  };
}

function verdicts(before: RunTimings, after: RunTimings, history: RunTimings[] = []) {
  return comparePerformance(before, after, history).changes.map(
    (change) => `${change.metric} ${change.verdict}`,
  );
}

test.each<[Partial<CellTimings>, string[]]>([
  [{ medianMs: 120 }, []],
  [{ medianMs: 135 }, ["steady step inconclusive"]],
  [{ medianMs: 200 }, ["steady step regressed"]],
  [{ medianMs: 50 }, ["steady step improved"]],
  [{ medianMs: 200, spreadMs: 150 }, ["steady step inconclusive"]],
  [{ medianMs: 200, samples: 2 }, ["steady step inconclusive"]],
  [{ medianMs: 900, recompilations: 1 }, ["steady step inconclusive"]],
  [{ firstMs: 9000 }, ["first execution inconclusive"]],
  [{ compilations: 11 }, ["compilations regressed"]],
])("a change to %j gives %j", (change, expected) => {
  expect(verdicts(run(), run(change))).toEqual(expected);
});

test("a quiet history makes a smaller change count, and a noisy one a larger change doubtful", () => {
  const history = (medians: number[], model = {}) =>
    medians.map((medianMs) => run({ medianMs }, model));
  const quiet = [101, 99, 100, 102, 98];
  expect(verdicts(run(), run({ medianMs: 135, firstMs: 9000 }), history(quiet))).toEqual([
    "steady step regressed",
    "first execution regressed",
  ]);
  expect(verdicts(run(), run({ medianMs: 200 }), history([190, 95, 170, 110, 210]))).toEqual([
    "steady step inconclusive",
  ]);
  // A reused verdict has timings of its own.
  expect(verdicts(run(), run({ medianMs: 135 }), history(quiet, { reused: true }))).toEqual([
    "steady step regressed",
  ]);
});

test("a slowdown that PyTorch's own CPU step shares is put down to the machine", () => {
  const before = run({}, { cpuBaselineMs: 10, revision: "a" });
  const after = (revision: string) => run({ medianMs: 200 }, { cpuBaselineMs: 19, revision });
  expect(verdicts(before, after("a"))).toEqual(["steady step inconclusive"]);
  expect(verdicts(before, after("b"))).toEqual(["steady step regressed"]);
});

test("unlike hardware or shapes are never compared, and a lost timing is told", () => {
  const otherMachine = { ...CONDITIONS, machine: { ...CONDITIONS.machine, cores: 64 } };
  expect(comparePerformance(run(), run({ medianMs: 900 }, {}, otherMachine))).toMatchObject({
    obstacle: expect.stringContaining("hardware differs"),
    counts: { regressed: 0, unchanged: 0, "not-comparable": 1 },
  });
  expect(verdicts(run(), run({ medianMs: 900 }, { input: "8x32 float32" }))).toEqual([
    "steady step not-comparable",
  ]);
  expect(verdicts(run(), run({}, { cells: [] }))).toEqual(["steady step missing"]);
});

test("HBM and FLOPs are compared directly, for the same chip and shape", () => {
  const compiled = (id: string, hbmBytes: number, flops: number) =>
    run({}, { targets: [{ id, hbmBytes, flops }] });
  expect(verdicts(compiled("v6e", 100, 9), compiled("v6e", 101, 8))).toEqual([
    "HBM regressed",
    "FLOPs improved",
  ]);
  expect(verdicts(compiled("v6e", 100, 9), compiled("v5e", 900, 9))).toEqual([
    "HBM missing",
    "FLOPs missing",
  ]);
});

test("pairs of runs that differ only by noise never regress, and a doubling always does", () => {
  const noise = fc.record({
    medianMs: fc.double({ min: 90, max: 110, noNaN: true }),
    spreadMs: fc.double({ min: 0, max: 20, noNaN: true }),
    firstMs: fc.double({ min: 1700, max: 2300, noNaN: true }),
  });
  const property = fc.property(noise, noise, (was, is) => {
    expect(comparePerformance(run(was), run(is)).counts.regressed).toBe(0);
    expect(verdicts(run(was), run({ ...is, medianMs: 2 * is.medianMs }))).toContain(
      "steady step regressed",
    );
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});
