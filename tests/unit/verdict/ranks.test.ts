import { expect, test } from "vitest";
import { plannedCells } from "../../../src/protocol/cells.js";
import { cellId } from "../../../src/protocol/vocabulary.js";
import { workloadId, workloadLabel } from "../../../src/protocol/workloads.js";
import { settingsOf } from "../../../src/sweep/plan.js";
import { attribute } from "../../../src/verdict/attribute.js";

const site = (line) => ({ file: "nets/m.py", line, code: "" });
const collective = (call) => ({ call, isCollective: true, site: site(3) });
const operator = (call, line) => ({ call, isCollective: false, site: site(line) });
const ranks = (...lists) => ({ rehearsals: lists.map((calls) => ({ calls })) });
const failed = (reason, message = "It broke on tpu:0.") => ({ status: "fail", reason, message });
const SUM = collective("allreduce(float32[4])");
const DIVERGED = failed(
  "rank-divergence",
  "rank 0 has abs (m.py:7) where rank 1 has neg (m.py:7).",
);

test.each([
  ["the ranks make the same calls", ranks([SUM], [SUM], [SUM]), "deadlock"],
  ["they could not be rehearsed", {}, "deadlock"],
  ["the last skips a collective", ranks([SUM], [SUM], []), "needs-porting"],
  ["the first skips one", ranks([], [SUM]), "needs-porting"],
  ["one has another shape", ranks([SUM], [collective("allreduce(float32[5])")]), "needs-porting"],
  ["only their operators differ", ranks([operator("abs", 7)], [operator("neg", 7)]), "deadlock"],
  [
    "they differ on the line where they diverged",
    { failure: DIVERGED, ...ranks([operator("abs", 7)], [operator("neg", 7)]) },
    "needs-porting",
  ],
  [
    "they differ on another line",
    { failure: DIVERGED, ...ranks([operator("abs", 70)], []) },
    "rank-divergence",
  ],
  ["Gloo passes", { failure: failed("mismatch"), withGloo: { status: "pass" } }, "mismatch"],
  [
    "Gloo is wrong too",
    { failure: failed("mismatch"), withGloo: failed("mismatch", "Otherwise.") },
    "needs-porting",
  ],
  [
    "Gloo raises alike",
    { failure: failed("runtime-error"), withGloo: failed("runtime-error", "It broke on cpu.") },
    "needs-porting",
  ],
  [
    "the user's code cannot run with Gloo",
    { failure: failed("runtime-error"), withGloo: failed("runtime-error", "No backend for tpu.") },
    "runtime-error",
  ],
  [
    "FSDP cannot",
    { parallel: "fsdp", failure: failed("mismatch"), withGloo: failed("runtime-error") },
    "needs-porting",
  ],
  [
    "our run with Gloo breaks",
    { withGloo: { status: "error", reason: "environment" } },
    "environment",
  ],
])("a failure on several ranks, where %s", (_, facts, reason) => {
  const control = { kind: "control", parallel: "custom", failure: failed("deadlock"), ...facts };
  expect(attribute(control).reason).toBe(reason);
});

test.each(["deadlock", "rank-divergence"])(
  "a %s is a failure, unless our rewriter broke",
  (kind) => {
    const facts = { kind: "breakdown", step: "device", backend: "cpu", stage: "execute" };
    const reasonWith = (bridge) =>
      attribute({ ...facts, incident: { kind, message: "m" }, bridge }).reason;
    expect([reasonWith({}), reasonWith({ rewriterBroke: "no" })]).toEqual([kind, "environment"]);
  },
);

test("ranks and parallelism are part of a cell's name, and one rank keeps the names it had", async () => {
  const one = { workloads: ["train"], dtypes: ["autocast"], modes: ["fuse"], precisions: ["high"] };
  const cellsWith = async (more) => plannedCells(await settingsOf({ ...one, ...more }));
  expect((await cellsWith({ ranks: 1 })).map(cellId)).toEqual(["train:autocast/default/fuse/high"]);
  const spread = await cellsWith({ ranks: 4, parallel: ["fsdp", "ddp"] });
  expect(spread.map((cell) => workloadLabel(workloadId(cell)))).toEqual([
    "train autocast ddp on 4 ranks",
    "train autocast fsdp on 4 ranks",
  ]);
  await expect(cellsWith({ parallel: ["tp"] })).rejects.toThrow("--parallel needs --ranks");
});
