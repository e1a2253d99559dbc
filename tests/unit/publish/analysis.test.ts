import { expect, test } from "vitest";
import { timedModel } from "../../../src/compare/views.js";
import type { Result } from "../../../src/protocol/results.js";
import { FixList } from "../../../src/publish/fix-next.js";
import { OperatorCoverage } from "../../../src/publish/operator-coverage.js";
import { paybackSteps, withRatios } from "../../../src/publish/timing-ratios.js";
import { mismatchedModel, sampleModel, stoppedModel, timing } from "../../support/sample-runs.js";

/** The runtime's message names only the first missing operator. */
function lacking(id: string, downloads: number, ...ops: string[]) {
  const message = `operator 'aten::${ops[0]}.out' is not implemented for TPU`;
  const operators = Object.fromEntries(
    ops.map((op) => [`aten.${op}.default`, { count: 1, support: "missing" as const }]),
  );
  const graph = { sha256: "c".repeat(64), operators };
  return stoppedModel(
    id,
    { status: "fail", reason: "unsupported-op", message },
    { downloads, graph },
  );
}

function fixes(results: Result[]) {
  const list = new FixList();
  for (const result of results) list.add(result);
  return list.ranked().map((fix) => [fix.title, fix.unblocks, fix.models.join()]);
}

test("fixes are ranked by the models and downloads that each alone unblocks", () => {
  expect(
    fixes([
      lacking("both", 1e9, "foo", "bar"),
      lacking("small", 10, "foo"),
      lacking("big", 1e6, "baz"),
      mismatchedModel("x"),
      mismatchedModel("y"),
      sampleModel("fine"),
      stoppedModel("ours", { status: "error", reason: "load" }),
    ]),
  ).toEqual([
    ["aten::addmm ignores the precision", 2, "x,y"],
    ["aten::baz is not implemented", 1, "big"],
    ["aten::foo is not implemented", 1, "both,small"],
    ["aten::bar is not implemented", 0, "both"],
  ]);
});

test("messages that differ only in sizes and paths share a cause", () => {
  const failing = (id: string, message: string) =>
    stoppedModel(id, { status: "fail", reason: "compile-error", message });
  expect(
    fixes([
      failing("a", "bad layout [2,32] in /tmp/a/x.py\nmore"),
      failing("b", "bad layout [1,3,224] in /b/y.py"),
      failing("c", "no such pass"),
    ]),
  ).toEqual([
    ["compile-error: bad layout [N] in PATH", 2, "a,b"],
    ["compile-error: no such pass", 1, "c"],
  ]);
});

test("operator coverage puts the missing first, and counts the passing models apart", () => {
  const coverage = new OperatorCoverage();
  for (const result of [sampleModel("a"), mismatchedModel("b"), lacking("c", 0, "foo")])
    coverage.add(result);
  expect(coverage.ranked().slice(0, 2)).toEqual([
    {
      op: "aten.foo.default",
      support: "missing",
      models: 1,
      passingModels: 0,
      calls: 1,
      downloads: 0,
    },
    {
      op: "aten.addmm.default",
      support: "implemented",
      models: 2,
      passingModels: 1,
      calls: 72,
      downloads: 2000,
    },
  ]);
});

test.each([
  [40, 6000, 51],
  [40, 6001, 52],
  [40, 1000, 1],
  [130, 1000, null],
])("a %i ms step after a %i ms start pays off at step %s", (stepMs, firstMs, steps) => {
  const key = {
    workload: "forward",
    variant: "default",
    mode: "strict",
    precision: "medium",
  } as const;
  expect(paybackSteps(timing(key, stepMs, firstMs), timing(key, 120, 2000))).toBe(steps);
});

test("ratios compare like with like, and leave out a cell that recompiled", () => {
  const result = sampleModel("m");
  Object.assign(result.performance?.cells[1]?.steady ?? {}, { recompilations: 2 });
  const cells = withRatios(timedModel(result) as never, result.cells);
  expect(cells.map((cell) => [cell.mode, cell.speedupOverStrict, cell.costOverMedium])).toEqual([
    ["strict", undefined, undefined],
    ["fuse", undefined, undefined],
    ["compile", 3, undefined],
    ["compile", undefined, 1.5],
    ["compile", undefined, 2.5],
  ]);
});
