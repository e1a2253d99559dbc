import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { compact, expand } from "../../../src/compare/compact-snapshot.js";
import { classifyCell, compareRuns } from "../../../src/compare/compare.js";
import { describeComparison } from "../../../src/compare/describe.js";
import { combineGates } from "../../../src/compare/diff.js";
import { gateCompilations, gateResults } from "../../../src/compare/further-gates.js";
import { gate } from "../../../src/compare/gate.js";
import type { CellSnapshot, RunHeader, RunSnapshot } from "../../../src/compare/snapshot.js";
import { formatError, formatMs, formatUnits } from "../../../src/lib/text.js";
import { modelVerdict } from "../../../src/protocol/cells.js";
import { PRECISIONS } from "../../../src/protocol/vocabulary.js";
import { CONDITIONS } from "../../support/sample-runs.js";

const OUTCOMES = {
  pass: { status: "pass", error: 1e-5, limit: 1e-4 },
  drifted: { status: "pass", error: 5e-5, limit: 1e-4 },
  listed: { status: "pass", known: true },
  fail: { status: "fail", reason: "mismatch" },
  crash: { status: "fail", reason: "crash" },
  known: { status: "fail", reason: "mismatch", known: true },
  flaky: { status: "fail", reason: "crash", flaky: true },
  error: { status: "error", reason: "environment" },
  unloaded: { status: "error", reason: "load" },
  unported: { status: "error", reason: "needs-porting" },
  lost: { status: "error", reason: "lost" },
  blocked: { status: "skip", reason: "backend-limit" },
  skip: { status: "skip", reason: "gated" },
} as const;
type Name = keyof typeof OUTCOMES;

function cell(name: Name, index = 0): CellSnapshot {
  return { id: `forward/default/strict/${PRECISIONS[index]}`, ...OUTCOMES[name] };
}

/** Each model is its cells' outcomes, for example `{ a: "pass fail" }`. */
function run(models: Record<string, string>, header: Partial<RunHeader> = {}): RunSnapshot {
  return {
    run: { id: "r", backend: "cpu", inputs: { seed: 0 }, conditions: CONDITIONS, ...header },
    models: Object.entries(models).map(([id, names]) => {
      const cells = names.split(" ").map((name, index) => cell(name as Name, index));
      return { id, key: id, status: modelVerdict(cells as never).status, cells };
    }),
  };
}

test.each<[Name | undefined, Name | undefined, string]>([
  ["pass", "pass", "unchanged"],
  ["pass", "fail", "regressed"],
  ["pass", "error", "unjudged"],
  ["pass", "skip", "unjudged"],
  ["pass", undefined, "missing"],
  ["fail", "pass", "fixed"],
  ["fail", "fail", "still-failing"],
  ["fail", "crash", "failing-differently"],
  ["fail", "error", "unjudged"],
  ["error", "fail", "new"],
  ["error", "pass", "new"],
  ["skip", "error", "unjudged"],
  ["unloaded", "unloaded", "unchanged"],
  ["unloaded", "unported", "unjudged"],
  ["unloaded", "skip", "unchanged"],
  ["skip", undefined, "missing"],
  [undefined, "fail", "new"],
])("a cell that goes from %s to %s is %s", (before, after, change) => {
  expect(classifyCell(before && cell(before), after && cell(after))).toBe(change);
});

test.each<[Record<string, string>, number]>([
  [{ a: "pass", b: "pass skip" }, 0],
  [{ a: "pass", b: "pass fail", c: "error" }, 1],
  [{ a: "flaky" }, 1],
  [{ a: "pass known" }, 0],
  [{ a: "known fail" }, 1],
  [{ a: "known error" }, 3],
  [{ a: "pass", b: "skip" }, 3],
  [{ a: "pass error" }, 3],
  [{ a: "pass blocked" }, 3],
  [{ a: "known blocked" }, 3],
  [{}, 3],
])("without a baseline, %j exits %i", (models, exitCode) => {
  expect(gate(run(models)).exitCode).toBe(exitCode);
});

test.each<[Record<string, string>, Record<string, string>, number]>([
  [{ a: "pass fail" }, { a: "pass fail" }, 0],
  [{ a: "pass fail" }, { a: "pass crash" }, 1],
  [{ a: "pass skip" }, { a: "pass fail" }, 1],
  [{ a: "pass" }, { a: "pass fail" }, 1],
  [{ a: "pass unloaded" }, { a: "pass unloaded" }, 0],
  [{ a: "pass unloaded" }, { a: "pass unported" }, 3],
  [{ a: "pass fail" }, { a: "pass unloaded" }, 3],
  [{ a: "pass" }, { a: "pass", b: "unloaded" }, 3],
  [{ a: "pass skip" }, { a: "pass blocked" }, 3],
  [{ a: "pass blocked" }, { a: "pass blocked" }, 0],
  [{ a: "lost" }, { a: "lost" }, 3],
  [{ a: "error" }, { a: "error" }, 3],
  [{ a: "pass fail" }, { a: "fail pass" }, 1],
  [{ a: "pass" }, { a: "known" }, 0],
  [{ a: "pass" }, { a: "pass", b: "fail" }, 1],
  [{ a: "error" }, { a: "fail" }, 1],
  [{ a: "pass" }, { a: "pass", b: "skip" }, 0],
  [{ a: "pass" }, { a: "error" }, 3],
  [{ a: "pass pass" }, { a: "pass" }, 3],
  [{ a: "pass", b: "pass" }, { a: "pass" }, 3],
  [{ a: "pass", b: "pass" }, { a: "fail" }, 1],
  [{ a: "pass" }, { a: "drifted" }, 0],
])("from %j to %j exits %i", (before, after, exitCode) => {
  expect(gate(run(after), run(before)).exitCode).toBe(exitCode);
});

describe("a comparison", () => {
  test("lists regressions first, and names what vanished or drifted", () => {
    const before = run({ mended: "fail", drifting: "pass", gone: "fail", broken: "pass pass" });
    const after = run({ mended: "pass", drifting: "drifted", broken: "pass fail" });
    expect(describeComparison(compareRuns(before, after)).slice(1)).toEqual([
      "REGRESSED broken",
      "  strict at high: pass -> fail (mismatch)",
      "MISSING gone",
      "  strict at medium: fail (mismatch) -> absent",
      "FIXED mended",
      "  strict at medium: fail (mismatch) -> pass",
      "DRIFT drifting",
      "  strict at medium: error 1.0e-5 -> 5.0e-5, still under its limit",
      "1 model regressed, 1 model missing, 1 model fixed. 1 cell regressed, 1 cell missing, 1 cell fixed, 2 cells unchanged.",
    ]);
  });

  test("survives a new revision, graph, library, machine and rule, and names each", () => {
    const conditions = {
      ...CONDITIONS,
      packages: {
        ...CONDITIONS.packages,
        "torch-tpu": { version: "0.2.0", sha256: "f".repeat(64) },
      },
      machine: { ...CONDITIONS.machine, cores: 8 },
      verdictRule: { version: 2, calibrated: true },
    };
    const [before, after] = [run({ a: "pass" }), run({ a: "fail" }, { conditions })];
    Object.assign(before.models[0] ?? {}, { revision: "r1", graph: "g1" });
    Object.assign(after.models[0] ?? {}, { revision: "r2", graph: "g2" });
    const { differences, models } = compareRuns(before, after);
    expect(differences.map((each) => each.what)).toEqual(["machine", "verdict rule", "torch-tpu"]);
    expect(models).toMatchObject([
      { change: "regressed", differences: [{ what: "revision" }, { what: "graph" }] },
    ]);
  });

  test.each<Partial<RunHeader>>([
    { backend: "tpu" },
    { inputs: { seed: 1 } },
    { inputs: { seed: 0, batch: 4 } },
  ])("with %j judges no cell", (header) => {
    const [before, after] = [run({ a: "pass" }), run({ a: "fail" }, header)];
    expect(compareRuns(before, after).cellCounts).toMatchObject({
      "not-comparable": 1,
      regressed: 0,
    });
    expect(gate(after, before).exitCode).toBe(3);
  });

  test("pairs a local model across two checkouts", () => {
    const [before, after] = [run({ "./m.py": "pass" }), run({ "m.py": "fail" })];
    expect(compareRuns(before, after).cellCounts).toMatchObject({ regressed: 1, missing: 0 });
  });

  test("classes every cell of either run once, packed or not", () => {
    const names = fc.array(fc.constantFrom(...Object.keys(OUTCOMES)), {
      minLength: 1,
      maxLength: 3,
    });
    const runs = fc
      .dictionary(
        fc.constantFrom("a", "b", "c"),
        names.map((each) => each.join(" ")),
      )
      .map(run);
    const property = fc.property(runs, runs, (before, after) => {
      const ids = [...before.models, ...after.models].flatMap((model) =>
        model.cells.map(({ id }) => model.key + id),
      );
      const comparison = compareRuns(before, after);
      expect(Object.values(comparison.cellCounts).reduce((a, b) => a + b)).toBe(new Set(ids).size);
      expect(compareRuns(expand(JSON.parse(JSON.stringify(compact(before)))), after)).toEqual(
        comparison,
      );
    });
    fc.assert(property, { seed: 1 });
  });
});

test.each([
  ["pass pass", "fixed"],
  ["pass fail", "still-failing"],
])("a model that goes from two failures to %j is %s, and counts name their unit", (now, change) => {
  const comparison = compareRuns(run({ a: "fail fail" }), run({ a: now }));
  expect(comparison.models).toMatchObject([{ change }]);
  expect(describeComparison(comparison).at(-1)).toMatch(/^1 model [a-z ]+\. \d cells? fixed/);
});

test("a figure is rounded once, on its way from a result to a page", () => {
  const shown = (error) => {
    const before = run({ a: "pass" });
    before.models[0].cells[0].error = error;
    return formatError(expand(compact(before)).models[0].cells[0].error);
  };
  const errors = fc.integer({ min: 10_000, max: 99_999 }).map((digits) => digits * 1e-9);
  const property = fc.property(errors, (error) => shown(error) === formatError(error));
  fc.assert(property, { seed: 1, examples: [[1.24997e-5]] });
  expect([formatMs(999.7), formatUnits(999_700, "B")]).toEqual(["1 s", "1 MB"]);
});

test("the last line says what was not checked, with a baseline too", () => {
  const now = run({ a: "pass blocked blocked" });
  expect(now.models[0].status).toBe("skip");
  const unchecked = "Not checked: 2 cells (2 blocked by backend-limit).";
  expect(gate(now).lines.at(-1)).toBe(`Could not judge 1 of 1 model. ${unchecked}`);
  expect(gate(now, now).lines.at(-1)).toBe(`Passed: nothing got worse. ${unchecked}`);
});

test.each([
  [["pass", "fail", "error"], 1],
  [["pass", "error"], 3],
  [[], 3],
  [["pass"], 0],
])("probes or compilations that end in %j exit %i", (statuses, exitCode) => {
  const items = statuses.map((status) => ({ id: "p", status }));
  const gates = [gateResults("probe", items), gateCompilations([{ id: "m", tpuCompile: items }])];
  expect(gates).toMatchObject([{ exitCode }, { exitCode }]);
  const last = combineGates([gates[0], { exitCode: 0, lines: ["Passed."] }]).lines.at(-1);
  expect(last.startsWith("Passed")).toBe(exitCode === 0);
});

test("the gate flags an unexpected pass and a flaky cell", () => {
  expect(gate(run({ a: "listed", b: "pass flaky" })).lines).toEqual(
    expect.arrayContaining(["UNEXPECTED PASS a: strict at medium", "FLAKY b: strict at high"]),
  );
});
