import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { Ajv2020 } from "ajv/dist/2020.js";
import { expect, test } from "vitest";
import { snapshotOfRun } from "../../../src/compare/baseline.js";
import { gate } from "../../../src/compare/gate.js";
import { EnvironmentError } from "../../../src/protocol/errors.js";
import { jsonSchemas } from "../../../src/publish/schemas.js";
import { closingTable } from "../../../src/publish/terminal.js";
import {
  mismatchedModel,
  SETTINGS,
  sampleModel,
  saveRun,
  stoppedModel,
} from "../../support/sample-runs.js";
import { temporaryStore } from "../../support/temporary-store.js";

// After a change to a format, `npx vitest run tests/unit/publish --update` writes the files again.
test.each(Object.entries(jsonSchemas()))("schemas/%s matches its source", async (name, content) => {
  await expect(content).toMatchFileSnapshot(`../../../schemas/${name}`);
});

test("both reports follow their published schemas", async () => {
  const { store, publish } = temporaryStore();
  saveRun(store, [sampleModel("b")]);
  saveRun(store, [sampleModel("a"), mismatchedModel("b")], { unfinished: ["c"] });
  const reports = await publish();
  for (const kind of ["coverage", "performance"] as const) {
    const schema = JSON.parse(
      readFileSync(new URL(`../../../schemas/${kind}.schema.json`, import.meta.url), "utf8"),
    );
    const validate = new Ajv2020({ validateFormats: false }).compile(schema);
    validate(reports[kind]);
    expect(validate.errors).toBeNull();
    expect(validate({ ...reports[kind], models: [{ id: "a" }] })).toBe(false);
    expect(reports[kind].notes.join(" ")).toMatch(/collectives and sharding were not checked/);
    expect(reports[kind].notes.join(" ")).toMatch(/cpu backend .* does not show/);
  }
});

test("one failing model of three shows in every output and in the exit code", async () => {
  const { store, publish } = temporaryStore();
  saveRun(store, [sampleModel("a"), mismatchedModel("b"), sampleModel("c")]);
  const { coverage, text } = await publish();
  expect(coverage.totals.models).toEqual({ pass: 2, fail: 1, error: 0, skip: 0 });
  expect(coverage.totals.funnel.at(-1)).toMatchObject({
    stage: "compare",
    reached: 3,
    stopped: { fail: 1 },
  });
  expect(coverage.totals.byModeAndPrecision[1]).toMatchObject({
    mode: "strict",
    precision: "high",
    cells: { pass: 2, fail: 1 },
  });
  expect(text("coverage/junit.xml")).toContain(
    '<testsuites name="tpucheck" tests="45" failures="10" errors="0"',
  );
  expect(text("coverage/summary.md")).toContain("2 of 3 judged pass (66.7%)");
  expect(text("coverage/coverage.csv").match(/^b,.*,fail,mismatch,/gm)).toHaveLength(10);
  expect(text("coverage/index.html")).toContain('"models":{"pass":2,"fail":1,');
  expect(closingTable(store, "latest")).toMatch(
    /^b +pass 2.1e-3 +FAIL 8.4e-4 +FAIL 8.4e-4\n {2}mismatch: .*\n {2}blame: /m,
  );
  expect(gate(snapshotOfRun(store, "latest")).exitCode).toBe(1);
});

test("coverage holds no timing, and performance no cell that failed", async () => {
  const { store, publish } = temporaryStore();
  const fastAndWrong = stoppedModel(
    "wrong",
    { status: "fail", reason: "mismatch" },
    { slowdown: 0.01 },
  );
  saveRun(store, [mismatchedModel("half"), fastAndWrong]);
  const { coverage, performance, text } = await publish();
  expect(text("coverage/coverage.json")).not.toMatch(/Ms"|estimates|"flops"/);
  expect(coverage.models[0].tpuCompile).toMatchObject([
    { target: "v6e", status: "pass", hbmBytes: 143_730_720 },
  ]);
  expect(performance.models).toMatchObject([
    { id: "half", tpuCompile: [{ estimates: { flops: 1.4e9 } }] },
  ]);
  expect(performance.models[0].cells.map((cell) => cell.precision)).toEqual([
    "medium",
    "medium",
    "medium",
  ]);
  expect(performance.totals).toMatchObject({ timedModels: 1, timedCells: 3, costOverMedium: [] });
  expect(performance.notMeasured).toMatchObject([{ id: "wrong", status: "fail" }]);
});

test("a planned model with no result is neither dropped nor passed", async () => {
  const { store, publish } = temporaryStore();
  saveRun(store, [sampleModel("done")], { unfinished: ["late"] });
  const { coverage, performance, text } = await publish();
  expect(coverage.models).toMatchObject([
    { id: "late", status: "error", reason: "lost", noResult: true },
    { id: "done", status: "pass" },
  ]);
  expect(performance.notMeasured).toMatchObject([{ id: "late", noResult: true }]);
  expect(text("coverage/junit.xml")).toContain('tests="30" failures="0" errors="15"');
  expect(text("coverage/summary.md")).toContain("1 model without a result");
  expect(closingTable(store, "latest")).toMatch(/^late +no result/m);
  expect(gate(snapshotOfRun(store, "latest")).exitCode).toBe(3);
});

test("changes are told against the last run of the same selection, whatever its cache holds", async () => {
  const { home, store, publish } = temporaryStore();
  saveRun(store, [sampleModel("m")]);
  saveRun(store, [mismatchedModel("m")], { selection: "m" });
  saveRun(store, [mismatchedModel("m")], { settings: { ...SETTINGS, inputs: { seed: 1 } } });
  saveRun(store, [mismatchedModel("m")]);
  const expected = { since: "run-1", models: [{ key: "m", change: "regressed" }] };
  expect((await publish()).coverage.changes).toMatchObject(expected);

  for (const name of readdirSync(home.path("data/report-cache"))) {
    const path = home.path(`data/report-cache/${name}`);
    writeFileSync(path, readFileSync(path, "utf8").replaceAll('"pass"', '"fail"'));
  }
  expect((await publish()).coverage.changes).toMatchObject(expected);
});

test("publishing keeps other tools' files, and removes an earlier run's timings", async () => {
  const { home, store, publish } = temporaryStore();
  home.write("out/coverage/lcov.info", "theirs");
  await publish(saveRun(store, [sampleModel("m")]).id);
  const { text } = await publish(
    saveRun(store, [sampleModel("m")], { settings: { ...SETTINGS, performance: false } }).id,
  );
  expect(text("coverage/lcov.info")).toBe("theirs");
  expect(existsSync(home.path("out/performance"))).toBe(false);
  expect(readdirSync(home.path("out/coverage")).filter((name) => name.startsWith("."))).toEqual([]);

  home.write("file", "");
  await expect(publish("latest", "file")).rejects.toThrow(EnvironmentError);
});

test("artifacts stay inside the report, and a pruned one has no link", async () => {
  const { store, publish } = temporaryStore();
  const saved = await store.artifacts.add([Buffer.from("content")]);
  const artifacts = [
    { kind: "log" as const, name: "../../../../escape #1.log", ...saved },
    { kind: "stablehlo" as const, name: "graph.mlir", sha256: "0".repeat(64), bytes: 1 },
  ];
  saveRun(store, [sampleModel("m", { artifacts })]);
  const { coverage, text } = await publish();
  const [log, pruned] = coverage.models[0].artifacts;
  expect(log.path).toMatch(/^report-data\/files\/\w+\/escape__1\.log$/);
  expect(text(`coverage/${log.path}`)).toBe("content");
  expect(pruned.path).toBeUndefined();
});

test("a long closing table keeps its failures", () => {
  const { store } = temporaryStore();
  const passing = Array.from({ length: 60 }, (_, index) => sampleModel(`m${index}`));
  store.write(() => saveRun(store, [...passing, mismatchedModel("last")]));
  expect(closingTable(store, "latest")).toMatch(
    /^model.*\nlast [\s\S]*… and 11 more models[\s\S]*60 of 61/,
  );
});
