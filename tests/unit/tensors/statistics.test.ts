import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import {
  compareExact,
  compareTensors,
  OCTAVE_BIAS,
  profileTensor,
} from "../../../src/tensors/statistics.js";
import { tempFolder } from "../../support/temp-folder.js";
import { ARRAYS, saveTensors } from "./files.js";
import { keptIndexes, plainComparison, plainProfile } from "./plain.js";

const RUNS = { seed: 1, numRuns: 150 };
const dtypes = fc.constantFrom("F32", "F64", "F32", "F64", ...Object.keys(ARRAYS));
const special = fc.constantFrom(NaN, Infinity, -Infinity, 0, -0, 2 ** 16, -(2 ** 16), 2 ** 17);

/** Widths lie around the vector's and the block's size. Special values are few, as in life. */
function tensors(count: number, value: fc.Arbitrary<number>) {
  const width = fc.oneof(fc.integer({ min: 1, max: 9 }), fc.constantFrom(1023, 1024, 1025, 2051));
  const tensor = fc.record({
    dtype: dtypes,
    pattern: fc.array(value, { minLength: 1, maxLength: 13 }),
  });
  const plant = fc.record({ at: fc.nat(), values: fc.array(special, { maxLength: count }) });
  return fc
    .record({
      rowWidth: width,
      mask: fc.array(fc.constantFrom(1, 0, 255), { minLength: 1, maxLength: 4 }),
      masked: fc.boolean(),
      sides: fc.array(tensor, { minLength: count, maxLength: count }),
      plants: fc.array(plant, { maxLength: 6 }),
    })
    .map(({ rowWidth, mask, masked, sides, plants }) => {
      const length = rowWidth * mask.length;
      const stored = sides.map(({ dtype, pattern }, side) => {
        const data = ARRAYS[dtype].from({ length }, (_, i) => pattern[i % pattern.length]);
        for (const { at, values } of plants) data[at % length] = values[side] ?? data[at % length];
        return { dtype, data };
      });
      const view = { name: "x", rowWidth, rowMask: masked ? Uint8Array.from(mask) : undefined };
      return { stored, view, values: stored.map(({ data }) => [...data]) };
    });
}

function saver() {
  const folder = tempFolder();
  return (stored) => stored.map((x, i) => saveTensors(join(folder, `${i}`), { x }));
}

const asArrays = (sums: object) =>
  Object.fromEntries(Object.entries(sums).map(([key, values]) => [key, [...values]]));

test("compareTensors agrees with a plain implementation", async () => {
  const save = saver();
  // Sums of sixteenths are exact in any order in float64, and not in float32.
  const sixteenths = fc.integer({ min: -(2 ** 14), max: 2 ** 14 }).map((n) => n / 16);
  const narrow = tensors(2, sixteenths).filter(({ stored }) =>
    stored.every(({ dtype }) => dtype !== "U32"),
  );
  const thresholds = fc.constantFrom(2 ** 16, 100, Infinity);
  const property = fc.asyncProperty(narrow, thresholds, async (sample, fillThreshold) => {
    const [reference, candidate] = save(sample.stored);
    const options = { ...sample.view, fillThreshold };
    const actual = await compareTensors({ ...options, reference, candidate, columns: true });
    expect({ ...actual, rows: asArrays(actual.rows), columns: asArrays(actual.columns) }).toEqual(
      plainComparison(sample.values[0], sample.values[1], options),
    );
  });
  await fc.assert(property, RUNS);
});

test("profileTensor agrees with a plain implementation", async () => {
  const save = saver();
  const property = fc.asyncProperty(tensors(1, fc.double()), async ({ stored, view, values }) => {
    const [file] = save(stored);
    expect(await profileTensor({ file, ...view })).toEqual(plainProfile(values[0], view));
  });
  await fc.assert(property, RUNS);
  const [file] = save([{ dtype: "F32", data: Float32Array.of(-1.5) }]);
  expect((await profileTensor({ file, name: "x", rowWidth: 1 })).octaves[OCTAVE_BIAS]).toBe(1);
});

test("compareExact agrees with a plain implementation", async () => {
  const save = saver();
  const samples = tensors(4, fc.constantFrom(1, 1, 1, 2, 3, 9)).filter(({ values }) =>
    values.flat().every(Number.isFinite),
  );
  const property = fc.asyncProperty(samples, fc.nat(2), async ({ stored, view, values }, used) => {
    const [reference, candidate, ...others] = save(stored);
    const kept = keptIndexes(values[0].length, view);
    const listed = (i: number) => new Set([values[0][i], ...(used > 0 ? [values[2][i]] : [])]);
    const isLoose = (i: number) => used > 1 && !listed(i).has(values[3][i]);
    const reach = (i: number) =>
      Math.max(...[2, 3].map((side) => Math.abs(values[side][i] - values[0][i])));
    const differing = kept.filter((i) =>
      isLoose(i) ? Math.abs(values[1][i] - values[0][i]) > reach(i) : !listed(i).has(values[1][i]),
    );
    const ties = {
      alternatives: others.slice(0, Math.min(used, 1)),
      mixtures: others.slice(1, used),
      factor: 1,
    };
    expect(await compareExact({ ...view, reference, candidate, ...ties })).toEqual({
      compared: kept.length,
      differing: differing.length,
      tied: kept.filter((i) => listed(i).size > 1 || isLoose(i)).length,
      loose: kept.filter((i) => isLoose(i) && Math.abs(values[0][i]) <= reach(i)).length,
      firstDiffering: differing[0] ?? null,
    });
  });
  await fc.assert(property, RUNS);
});

test("64-bit integers that float64 cannot tell apart still differ", async () => {
  const [reference, candidate] = saver()([
    { dtype: "I64", data: BigInt64Array.of(2n ** 62n, 2n ** 63n - 1n, -1n) },
    { dtype: "U64", data: BigUint64Array.of(2n ** 62n + 1n, 2n ** 63n - 1n, 2n ** 64n - 1n) },
  ]);
  const result = await compareExact({
    reference,
    candidate,
    name: "x",
    rowWidth: 3,
    alternatives: [],
    mixtures: [],
    factor: 4,
  });
  expect(result).toMatchObject({ differing: 2, firstDiffering: 0 });
});

test("an error far below float32's resolution is measured", async () => {
  const [reference, candidate] = saver()([
    { dtype: "F64", data: Float64Array.of(1 + 2 ** -40) },
    { dtype: "F32", data: Float32Array.of(1) },
  ]);
  const options = { name: "x", rowWidth: 1, fillThreshold: Infinity, columns: false };
  const result = await compareTensors({ reference, candidate, ...options });
  expect(result.rows.errorSum[0]).toBe(-(2 ** -40));
  expect(result.columns).toBeUndefined();
});
