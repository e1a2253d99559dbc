import { truncateSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import fc from "fast-check";
import { expect, test } from "vitest";
import { findTensor } from "../../../src/tensors/safetensors.js";
import { compareTensors, listTensors, readTensor } from "../../../src/tensors/statistics.js";
import { ensureStatisticsAddon } from "../../../src/toolchain/native-build.js";
import { floats, newFile, saveTensors, withHeader } from "./files.js";

const entry = (changes = {}) => ({ dtype: "F32", shape: [2], data_offsets: [0, 8], ...changes });
const comparing = { name: "x", fillThreshold: Infinity, columns: true };

test("lists tensors, scalars and empty ones too, and sees a rewritten file", async () => {
  const file = saveTensors(newFile(), {
    scalar: { ...floats(1), shape: [] },
    x: { ...floats(0), shape: [3, 0] },
  });
  expect(await listTensors(file)).toEqual([
    { name: "scalar", dtype: "F32", shape: [] },
    { name: "x", dtype: "F32", shape: [3, 0] },
  ]);
  const empty = await compareTensors({
    reference: file,
    candidate: file,
    rowWidth: 0,
    ...comparing,
  });
  expect(empty.rows.count).toHaveLength(0);
  saveTensors(file, { scalaz: { ...floats(1), shape: [] }, x: { ...floats(0), shape: [3, 0] } });
  expect([...(await readTensor({ file, name: "scalaz" }))]).toEqual([1]);
});

test.each([
  ["an empty file", Buffer.alloc(0), /truncated/],
  ["a huge header length", Buffer.alloc(64, 255), /too long/],
  ["a header that is not JSON", withHeader("{x", Buffer.alloc(0)), /not JSON/],
  ["a header that is a list", withHeader([], Buffer.alloc(0)), /not an object/],
  ["missing data", withHeader({ x: entry() }, Buffer.alloc(7)), /truncated/],
  ["extra data", withHeader({ x: entry() }, Buffer.alloc(9)), /bytes follow/],
  ["a negative size", withHeader({ x: entry({ shape: [-2] }) }, Buffer.alloc(8)), /malformed/],
  ["a wrong size", withHeader({ x: entry({ shape: [3] }) }, Buffer.alloc(8)), /does not fit/],
  ["overlap", withHeader({ x: entry(), y: entry() }, Buffer.alloc(8)), /overlap/],
  ["another name", withHeader({ y: entry() }, Buffer.alloc(8)), /no tensor named "x"/],
  ["a new dtype", withHeader({ x: entry({ dtype: "Q32" }) }, Buffer.alloc(8)), /dtype Q32/],
])("%s is an error", async (_, bytes, message) => {
  const file = newFile();
  writeFileSync(file, bytes);
  await expect(readTensor({ file, name: "x" })).rejects.toThrow(message);
});

test("a file with any byte damaged is read whole, or refused by name", async () => {
  const file = newFile();
  const intact = withHeader({ x: entry() }, Buffer.alloc(8));
  const damage = fc.asyncProperty(fc.nat(intact.length - 1), fc.nat(255), async (at, byte) => {
    writeFileSync(file, intact.with(at, byte));
    await readTensor({ file, name: "x" }).then(
      (values) => expect(values).toHaveLength(2),
      (error) => expect(error.message).toMatch(/t\.safetensors|Unsupported dtype/),
    );
  });
  await fc.assert(damage, { seed: 1, numRuns: 300 });
});

test.each([100, 399_990])("a file cut to %i bytes after its header was read", async (bytes) => {
  const file = saveTensors(newFile(), { x: floats(100_000) });
  const tensor = await findTensor(file, "x");
  truncateSync(file, bytes);
  const addon = createRequire(import.meta.url)(await ensureStatisticsAddon(() => {}));
  await expect(addon.read(tensor)).rejects.toThrow(/truncated/);
});

test.each([
  [{ rowWidth: 4 }, /do not form rows of 4/],
  [{ rowWidth: 0 }, /do not form rows of 0/],
  [{ rowMask: new Uint8Array(3) }, /2 rows, but its mask has 3/],
  [{ fillThreshold: NaN }, /above zero/],
])("refuses %o", async (changes, message) => {
  const file = saveTensors(newFile(), { x: floats(6) });
  const options = { reference: file, candidate: file, rowWidth: 3, ...comparing, ...changes };
  await expect(compareTensors(options)).rejects.toThrow(message);
});

test("refuses two shapes, even of one size", async () => {
  const reference = saveTensors(newFile(), { x: { ...floats(6), shape: [2, 3] } });
  const candidate = saveTensors(newFile(), { x: { ...floats(6), shape: [3, 2] } });
  const comparison = compareTensors({ reference, candidate, rowWidth: 3, ...comparing });
  await expect(comparison).rejects.toThrow(/\[3,2\].*\[2,3\]/);
});
