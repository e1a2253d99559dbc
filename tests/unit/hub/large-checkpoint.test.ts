import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { describeSlice } from "../../../src/protocol/slice.js";
import { storedTensors } from "../../../src/tensors/safetensors.js";
import { expertsCheckpoint } from "../../support/experts-checkpoint.js";
import { hold, test } from "../../support/hub-world.js";

const files = expertsCheckpoint();
const SLICE = { slice: true, maxModelBytes: 1e6 };

test("a slice holds the very bytes of the tensors that it names, or their first rows", async ({
  hub,
  dir,
}) => {
  hub.add("team/experts", files);
  const { toSlice, release } = await hold("team/experts", SLICE);
  const stored = await toSlice.tensors();
  const wanted = [
    { name: "first", source: "model.layers.39.mlp.gate.weight", shape: [8, 64] },
    { name: "head", source: "lm_head.weight", shape: [3, 64] },
  ];
  const target = join(dir, "slice.safetensors");
  await toSlice.copy(stored, wanted, target, () => {});
  await release();

  const copied = await storedTensors(target);
  for (const { name, source, shape } of wanted) {
    const [from, to, bytes] = [stored.get(source), copied.get(name), 2 * shape[0] * shape[1]];
    expect(to).toMatchObject({ shape, dtype: "BF16", bytes });
    expect(readFileSync(target).subarray(to.offset, to.offset + bytes)).toEqual(
      files[from.file].subarray(from.offset, from.offset + bytes),
    );
  }
});

test("a mirror that serves only whole files is refused, and not read once for each tensor", async ({
  hub,
}) => {
  hub.add("team/experts", files);
  hub.honoursRanges = false;
  const { toSlice, release } = await hold("team/experts", SLICE);
  await expect(toSlice.tensors()).rejects.toThrow("serves no part of a file");
  await release();
});

test("a slice is described by its layers, experts and tokens", () => {
  const layers = [{ stack: "h", kept: [0, 1, 2, 5, 7, 8], of: 12 }];
  expect(describeSlice({ layers, tokens: { kept: 1000, of: 50257 } })).toBe(
    "layers 0-2, 5, 7-8 of 12 in h; the first 1,000 of 50,257 tokens",
  );
});
