import { utimesSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Store } from "../../src/store/store.js";
import { Project, project } from "../support/cli.js";
import { HOSTILE, mismatchedModel, sampleModel, saveRun } from "../support/sample-runs.js";
import { Served, TOKEN } from "../support/served.js";

const world = new Project({ "secret.txt": "outside the store" });
let served: Served;
let store: Store;

beforeAll(async () => {
  store = Store.open(world.path(".tpucheck"));
  const page = await store.artifacts.add([Buffer.from("<script>1</script>")]);
  const artifacts = [{ kind: "log", name: "log.html", ...page } as const];
  saveRun(store, [sampleModel("a/good"), sampleModel("a/bad")]);
  saveRun(store, [sampleModel("a/good", { artifacts }), mismatchedModel("a/bad")], {
    selection: HOSTILE,
  });
  saveRun(store, [sampleModel("a/good")], { unfinished: ["a/bad"] });
  served = await Served.start(world, ["--allow-host", "reports.example"]);
});

afterAll(async () => {
  store.close();
  await world.remove();
});

test("listens on loopback, and is healthy without Redis", async () => {
  expect(served.origin).toMatch(/^http:\/\/127\.0\.0\.1:/);
  expect(await served.send("/healthz")).toMatchObject({ status: 200 });
  expect(await served.get("/api/workers")).toEqual({ status: 200, body: [] });
});

test("the API gives runs, verdicts, results and a model's history", async () => {
  const runs = (await served.get("/api/runs?limit=2")).body;
  expect(runs.map(({ id, state }) => `${id} ${state}`)).toEqual([
    "run-3 partial",
    "run-2 complete",
  ]);
  expect((await served.get("/api/runs/run-2")).body.counts).toMatchObject({ pass: 1, fail: 1 });
  expect((await served.get("/api/runs/latest/models")).body).toEqual([
    { key: "a/good", status: "pass" },
  ]);
  expect((await served.get("/api/runs/run-2/result?model=a/bad")).body.cells).toHaveLength(15);
  expect((await served.get("/api/history?model=a%2Fbad")).body).toMatchObject([
    { runId: "run-2", status: "fail", reason: "mismatch" },
    { runId: "run-1", status: "pass" },
  ]);
  expect((await served.get("/api/history?model=%27%20OR%201=1--")).body).toEqual([]);
});

test.for([
  ["/api/runs?limit=0", 400],
  ["/api/runs?limit=many", 400],
  ["/api/runs?limt=3", 400],
  ["/api/history", 400],
  ["/api/history?model=a&model=b", 400],
  ["/api/runs/%E0%A4%A", 400],
  ["/api/runs/run-9", 404],
  ["/api/runs/run-3/result?model=a/bad", 404],
] as const)("GET %s is %i", async ([path, status]) => {
  expect((await served.get(path)).status).toBe(status);
});

test.for([
  { what: "no token", headers: { authorization: undefined }, status: 401 },
  { what: "a wrong token", headers: { authorization: `Bearer ${TOKEN}x` }, status: 401 },
  { what: "another site's page", headers: { origin: "https://other.example" }, status: 403 },
  { what: "a form", headers: { "content-type": "text/plain" }, status: 415 },
  { what: "broken JSON", body: "{", status: 400 },
  { what: "an array", body: [], status: 400 },
  { what: "an unknown mode", body: { modes: ["fast"] }, status: 400 },
  { what: "a server's file as the list", body: { list: "secret.txt" }, status: 400 },
  { what: "a package to install", body: { with: ["torch"] }, status: 400 },
  { what: "an oversized body", body: { suite: "x".repeat(2 ** 20) }, status: 413 },
  { what: "no queue behind it", status: 503 },
])("a submission with $what is $status", async ({ headers, body = {}, status }) => {
  expect((await served.post("/api/runs", body, headers)).status).toBe(status);
  expect(store.listRuns()).toHaveLength(3);
});

test("answers only to addresses and to the names that it was given", async () => {
  const statusAs = async (host) => (await served.send("/api/runs", { headers: { host } })).status;
  expect(await statusAs("other.example")).toBe(403);
  for (const host of ["localhost:1", "[::1]:80", "Reports.example"])
    expect(await statusAs(host)).toBe(200);
});

test("serves past reports, and sends /latest to the newest complete run", async () => {
  const response = await fetch(`${served.origin}/latest`);
  expect(response.url).toBe(`${served.origin}/runs/run-2/coverage/`);
  expect(await response.text()).toContain("<title>tpucheck coverage");
  const past = await served.send("/runs/run-1/performance/performance.json");
  expect(JSON.parse(past.text).run.id).toBe("run-1");
});

test("a worker's artifact cannot run as a page of the site", async () => {
  const { models } = JSON.parse((await served.send("/runs/run-2/coverage/coverage.json")).text);
  const { path } = models.find(({ id }) => id === "a/good").artifacts[0];
  const { status, headers } = await served.send(`/runs/run-2/coverage/${path}`);
  expect([status, headers["content-security-policy"]]).toEqual([200, "sandbox"]);
});

test.for([
  "/runs/run-1/../../../secret.txt",
  "/runs/run-1/%2e%2e/%2e%2e/%2e%2e/secret.txt",
  "/runs/run-1/..%2f..%2fstore.sqlite",
  "/runs/..%2f../secret.txt",
  "/runs/run-1/coverage/index.html%00",
  "/.tpucheck/store.sqlite",
])("%s does not leave the reports", async (path) => {
  expect((await served.send(path)).status).toBe(404);
});

test("the home page links every run, and shows a selection as text", async () => {
  const { text } = await served.send("/");
  for (const id of ["run-1", "run-2", "run-3"]) expect(text).toContain(`"runs/${id}/coverage/"`);
  expect(text).toContain("&lt;img src=x");
  expect(text).not.toContain("<img");
});

test("metrics describe the newest complete run", async () => {
  const { text } = await served.send("/metrics");
  expect(text).toContain('tpucheck_last_run_models{backend="cpu",status="fail"} 1');
  expect(text).toContain("tpucheck_redis_up 0");
});

test("a port in use is exit 3", async () => {
  const { exitCode, stderr } = await world.run(["serve", "--port", new URL(served.origin).port]);
  expect(exitCode).toBe(3);
  expect(stderr).toMatch(/^tpucheck: Cannot listen on .*EADDRINUSE.*\n$/);
});

test("without a token writes are off, and --keep-days prunes old artifacts", async () => {
  const old = project();
  const oldStore = Store.open(old.path(".tpucheck"));
  const log = await oldStore.artifacts.add([Buffer.from("old")]);
  utimesSync(oldStore.artifacts.path(log.sha256), 0, 0);
  const artifacts = [{ kind: "log", name: "log", ...log } as const];
  saveRun(oldStore, [sampleModel("a/b", { artifacts })], { startedAt: "2020-01-01T00:00:00.000Z" });
  saveRun(oldStore, [sampleModel("a/b")]);
  oldStore.close();

  const readOnly = await Served.start(old, ["--keep-days", "30"], "");
  expect((await readOnly.post("/api/runs", {}, { authorization: "Bearer " })).status).toBe(403);
  await readOnly.process.says(/Pruned 1 artifact\./);
  expect((await readOnly.send("/runs/run-1/coverage/")).status).toBe(200);
  expect((await readOnly.process.stop("SIGTERM")).exitCode).toBe(0);
});
