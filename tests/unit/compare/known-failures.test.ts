import fc from "fast-check";
import { expect, test } from "vitest";
import {
  type KnownFailure,
  loadKnownFailures,
  markKnownFailures,
} from "../../../src/expectations/known-failures.js";
import { updateKnownFailures } from "../../../src/expectations/known-update.js";
import type { Result } from "../../../src/protocol/results.js";
import { type Backend, MODES, PRECISIONS } from "../../../src/protocol/vocabulary.js";
import { project } from "../../support/cli.js";
import { mismatchedModel, sampleModel } from "../../support/sample-runs.js";

function marked(result: Result, known: KnownFailure[], backend: Backend = "cpu") {
  return markKnownFailures(result, known, backend).cells.filter((cell) => cell.knownFailure);
}

const ENTRY: KnownFailure = { model: "m.py", precisions: ["high", "highest"], reason: "upstream" };

test.each<[Partial<KnownFailure>, number]>([
  [{}, 10],
  [{ model: "./m.py", failure: "mismatch", op: "aten.addmm.default", backend: "cpu" }, 10],
  [{ modes: ["strict"] }, 2],
  [{ model: "other.py" }, 0],
  [{ backend: "tpu" }, 0],
  [{ workload: "train" }, 0],
  [{ dtype: "float32" }, 10],
  [{ dtype: "autocast" }, 0],
  [{ failure: "crash" }, 0],
  [{ op: "aten::add" }, 0],
])("an entry with %j excuses %i cells", (conditions, count) => {
  expect(marked(mismatchedModel("m.py"), [{ ...ENTRY, ...conditions }])).toHaveLength(count);
});

test("an operator's entry excuses no cell that fails through another", () => {
  const result = mismatchedModel("m.py");
  const failing = result.cells.filter(({ status }) => status === "fail");
  for (const cell of failing) cell.op = cell.mode === "compile" ? "aten::gelu" : "aten::addmm";
  Object.assign(failing[0], { reason: "crash", op: undefined });
  expect(marked(result, [{ ...ENTRY, op: "aten::addmm" }])).toHaveLength(7);
});

test("a model that lacks two operators needs an entry for each, and an update writes both", () => {
  const result = sampleModel("m.py", {
    cell: () => ({
      status: "fail",
      reason: "unsupported-op",
      message: "'aten::mish.out' is not implemented",
    }),
    missingOperators: ["aten::mish.out", "aten::median.dim_values"],
  });
  const { failures } = updateKnownFailures([], [result], "cpu");
  expect(failures.map(({ op }) => op)).toEqual(["aten::mish", "aten::median"]);
  expect([marked(result, failures).length, marked(result, failures.slice(0, 1)).length]).toEqual([
    15, 0,
  ]);
});

test("a known failure still fails, and loses its label when the entry goes", () => {
  const result = markKnownFailures(mismatchedModel("m.py"), [ENTRY], "cpu");
  expect(result.status).toBe("fail");
  expect(marked(result, [])).toEqual([]);
});

test("an update lists new failures in few entries, with the blame", () => {
  expect(updateKnownFailures([], [mismatchedModel("m.py")], "cpu").failures).toEqual([
    {
      ...ENTRY,
      backend: "cpu",
      failure: "mismatch",
      op: "aten::addmm",
      reason: expect.stringContaining("ignores the precision"),
    },
  ]);
});

test("an update keeps what the run did not judge", () => {
  const passing = sampleModel("m.py");
  const onlyStrict = { ...passing, cells: passing.cells.filter((cell) => cell.mode === "strict") };
  const { failures, removed } = updateKnownFailures([ENTRY], [onlyStrict], "cpu");
  expect(removed).toBe(2);
  expect(marked(mismatchedModel("m.py"), failures)).toHaveLength(8);
  expect(marked(mismatchedModel("m.py"), failures, "tpu")).toHaveLength(10);
});

test("after an update exactly the failing cells are listed, and a second changes nothing", () => {
  const outcomes = fc.array(fc.constantFrom(undefined, "mismatch", "crash"), {
    minLength: 15,
    maxLength: 15,
  });
  const results = outcomes.map((reasons) =>
    sampleModel("m.py", {
      cell: ({ mode, precision }) => {
        const reason = reasons[MODES.indexOf(mode) * 3 + PRECISIONS.indexOf(precision)];
        return reason && { status: "fail", reason };
      },
    }),
  );
  const property = fc.property(results, results, (earlier, result) => {
    const old = updateKnownFailures([ENTRY], [earlier], "cpu").failures;
    const { failures } = updateKnownFailures(old, [result], "cpu");
    expect(marked(result, failures)).toMatchObject(
      result.cells.filter((cell) => cell.status === "fail"),
    );
    expect(updateKnownFailures(failures, [result], "cpu")).toEqual({
      failures,
      added: 0,
      removed: 0,
    });
  });
  fc.assert(property, { seed: 1, numRuns: 40 });
});

test.each([
  [{ model: "m", mode: ["strict"], reason: "r" }, /failures\[0\].*"mode"/],
  [{ model: "m", modes: ["eager"], reason: "r" }, /failures\[0\]\.modes\[0\]/],
  [{ model: "m", reason: " " }, /failures\[0\]\.reason/],
])("the entry %j is refused by name", (entry, message) => {
  const home = project({ "known.json": JSON.stringify({ formatVersion: 1, failures: [entry] }) });
  expect(() => loadKnownFailures(home.path("known.json"))).toThrow(message);
});

test("the built-in list is valid, and a missing file of the user's is an error", () => {
  expect(loadKnownFailures()).toBeInstanceOf(Array);
  expect(() => loadKnownFailures("absent.json")).toThrow(/absent\.json/);
});

test("an edited file may have a byte order mark and a trailing comma; a fault gets its line", () => {
  const home = project({
    "fine.json": '\ufeff{"formatVersion": 1,\r\n"failures": [{"model": "m", "reason": "r"},]}',
    "bad.json": '{"formatVersion": 1,\n// why\n"failures": []}',
  });
  expect(loadKnownFailures(home.path("fine.json"))).toEqual([{ model: "m", reason: "r" }]);
  expect(() => loadKnownFailures(home.path("bad.json"))).toThrow(/line 2 .*comment/);
});
