// The two promises. tests/fixtures/0.1.0 holds what commit 54a456c wrote for two `.py` models, one
// right and one wrong: a run with verdicts alone, then `known update`, then a run with everything.
// The folders that its two StableHLO files name were shortened.
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { inflateRawSync } from "node:zlib";
import { Ajv2020 } from "ajv/dist/2020.js";
import { expect, test } from "vitest";
import { loadKnownFailures } from "../../src/expectations/known-failures.js";
import { listRuns, readResults } from "../../src/index.js";
import { probesView } from "../../src/protocol/probes.js";
import { Result } from "../../src/protocol/results.js";
import { jsonSchemas } from "../../src/publish/schemas.js";
import { reading } from "../../src/store/reading.js";
import { Database } from "../../src/store/sqlite.js";
import { PACKAGE_ROOT } from "../../src/toolchain/paths.js";
import { project } from "../support/cli.js";
import { Served } from "../support/served.js";
import { surfaceOf } from "../support/surface.js";

const FIXTURE = join(PACKAGE_ROOT, "tests/fixtures/0.1.0");

function released() {
  const user = project();
  cpSync(FIXTURE, user.dir, { recursive: true });
  return user;
}

test("every released command, flag, export, route, metric and JSON field is still there", async () => {
  const now = new Set(await surfaceOf(PACKAGE_ROOT));
  const then = readFileSync(join(FIXTURE, "surface.txt"), "utf8").trim().split("\n");
  expect(then.length).toBeGreaterThan(1000);
  expect(then.filter((line) => !now.has(line))).toEqual([]);
});

test("a released store opens whole, and its probes become results", async () => {
  const data = released().path("store");
  const raw = new Database(join(data, "store.sqlite"));
  const column = (query, ...values) =>
    raw
      .prepare(query)
      .pluck()
      .all(...values);
  const runs = column("SELECT run FROM runs ORDER BY started_at DESC").map((json) =>
    JSON.parse(json),
  );
  const results = runs.map(({ id }) =>
    column("SELECT result FROM results WHERE run_id = ? ORDER BY key", id).map((blob) =>
      JSON.parse(inflateRawSync(blob).toString()),
    ),
  );
  expect(raw.pragma("user_version", { simple: true })).toBe(1);
  raw.close();

  expect(await listRuns({ data })).toEqual(runs);
  for (const [index, { id }] of runs.entries()) {
    const read = [];
    for await (const result of readResults(id, { data })) read.push(Result.parse(result));
    expect(read).toEqual(results[index]);
  }
  await reading(data, (store) => {
    const [{ id, probes }] = runs;
    const migrated = Array.from(store.results(id, "probe"), (result) => Result.parse(result));
    expect([probes.length, probesView(migrated)]).toEqual([10, probes]);
    expect([store.counts(id), store.pending(id)]).toEqual([
      { pass: 1, fail: 1, error: 0, skip: 0 },
      [],
    ]);
    const artifacts = results.flat().flatMap((result) => result.artifacts);
    expect(artifacts.filter(({ sha256 }) => !store.artifacts.has(sha256))).toEqual([]);
  });
});

test("publishing a released store again loses nothing from either report", async () => {
  const user = released();
  const before = user.reports("report");
  const after = await user.run(["report", "--data", "store", "--out", "again"]);
  // A report's notes describe the tpucheck that publishes it.
  for (const kind of ["coverage", "performance"])
    expect(after[kind]).toMatchObject({ ...before[kind], notes: expect.any(Array) });
});

test("released files are valid by today's schemas, and the known failure is still known", async () => {
  const user = released();
  const files = { ...user.reports("report"), "known-failures": user.json("known-failures.json") };
  for (const [name, schema] of Object.entries(jsonSchemas())) {
    const validate = new Ajv2020({ validateFormats: false }).compile(JSON.parse(schema));
    expect([validate(files[name.split(".")[0]]), validate.errors]).toEqual([true, null]);
  }
  const known = loadKnownFailures(user.path("known-failures.json"));
  expect(known).toEqual(expect.arrayContaining(files["known-failures"].failures));
  const update = ["known", "update", "--data", "store", "--known-failures", "known-failures.json"];
  expect((await user.run(update)).stdout).toContain("listed 0 cells, took off 0");
});

test("released runs and reports serve as baselines, with the released exit codes", async () => {
  const user = released();
  const { coverage } = user.reports("report");
  const exitCode = async (...args) =>
    (await user.run(["diff", ...args, "--data", "store"])).exitCode;
  const against = (change) => {
    const changed = structuredClone(coverage);
    Object.assign(changed.models[0].cells[0], change);
    user.write(`${change.status}.json`, JSON.stringify(changed));
    return exitCode("report", `${change.status}.json`);
  };
  const codes = await Promise.all([
    exitCode(coverage.changes.since, "latest"),
    exitCode("report", "latest", "--gate-performance"),
    against({ status: "fail", reason: "mismatch" }),
    exitCode("report", "absent.json"),
    against({ status: "error", reason: "load" }),
  ]);
  expect(codes).toEqual([0, 0, 1, 2, 3]);
});

test("a released baseline, which used math attention, gates a run with the default kernel", async () => {
  const user = released();
  const { coverage } = user.reports("report");
  coverage.run.conditions.attention = "default";
  Object.assign(coverage.models[0].cells[0], { status: "fail", reason: "mismatch" });
  user.write("today.json", JSON.stringify(coverage));
  const { exitCode, stdout } = await user.run(["diff", "report", "today.json"]);
  expect(exitCode).toBe(1);
  expect(stdout).toMatch(/attention.*math.*default/);
});

test("`serve` answers from a released store", async () => {
  const user = released();
  const { run, models } = user.reports("report").coverage;
  const served = await Served.start(user, ["--data", "store"]);
  const base = `/api/runs/${run.id}`;
  const model = `model=${encodeURIComponent(models[1].key)}`;
  expect((await served.get("/api/runs")).body).toHaveLength(2);
  expect((await served.get(base)).body.probes).toEqual(run.probes);
  expect((await served.get(`${base}/models`)).body).toHaveLength(2);
  expect((await served.get(`${base}/result?${model}`)).body.blame.op).toBe("aten::mul");
  expect((await served.get(`/api/history?${model}`)).body).toHaveLength(2);
  expect((await served.send("/latest")).headers.location).toBe(`/runs/${run.id}/coverage/`);
  expect((await served.send(`/runs/${run.id}/performance/`)).status).toBe(200);
});
