import { chmodSync, existsSync, readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { until } from "../../support/cli.js";
import { mismatchedModel, SETTINGS, sampleModel, saveRun } from "../../support/sample-runs.js";
import { temporaryStore } from "../../support/temporary-store.js";

const DATA = ["--data", "data"];

test("diff follows a model from pass to regressed to fixed, in the store or in published files", async () => {
  const { home, store, publish } = temporaryStore();
  for (const model of [sampleModel("m"), mismatchedModel("m"), sampleModel("m")])
    saveRun(store, [model]);
  const regressed = await home.run(["diff", "run-1", "run-2", ...DATA]);
  expect(regressed).toMatchObject({ exitCode: 1, stdout: expect.stringContaining("REGRESSED m") });

  await publish("run-2", "broken");
  const fixed = await home.run([
    "diff",
    "broken/coverage/coverage.json",
    "latest",
    "--json",
    ...DATA,
  ]);
  expect(fixed.exitCode).toBe(0);
  expect(JSON.parse(fixed.stdout).coverage.cellCounts).toMatchObject({ fixed: 10, regressed: 0 });

  saveRun(store, [sampleModel("m")], { backend: "tpu", settings: { ...SETTINGS, backend: "tpu" } });
  expect(await home.run(["diff", "run-1", "latest", ...DATA])).toMatchObject({
    exitCode: 2,
    stderr: expect.stringMatching(/^.*different backends.*\n$/),
  });
});

test("a slower step changes the exit code only on request, and needs no store", async () => {
  const { home, store, publish } = temporaryStore();
  await publish(saveRun(store, [sampleModel("m")]).id, "fast");
  await publish(saveRun(store, [sampleModel("m", { slowdown: 2 })]).id, "slow");
  const told = await home.run(["diff", "fast", "slow"]);
  expect(told).toMatchObject({ exitCode: 0, stdout: expect.stringContaining("120 ms -> 240 ms") });
  expect((await home.run(["diff", "fast", "slow", "--gate-performance"])).exitCode).toBe(1);
});

test("known update lists a run's failures, and takes them off once they pass", async () => {
  const { home, store } = temporaryStore();
  const update = ["known", "update", "--known-failures", "known.json", ...DATA];
  saveRun(store, [mismatchedModel("m")]);
  expect((await home.run([...update, "--reason", "upstream"])).stdout).toContain("listed 10 cells");
  expect(home.json("known.json").failures).toMatchObject([{ model: "m", reason: "upstream" }]);

  saveRun(store, [sampleModel("m")]);
  await home.run(update);
  expect(home.json("known.json")).toEqual({ formatVersion: 1, failures: [] });
});

test("report publishes the latest run again, and --open hands it to the browser", async () => {
  const { home, store } = temporaryStore();
  saveRun(store, [sampleModel("old")]);
  saveRun(store, [sampleModel("new")]);
  home.write("browser.sh", '#!/bin/sh\necho "$1" > opened.tmp && mv opened.tmp opened\n');
  chmodSync(home.path("browser.sh"), 0o755);
  const ended = await home.run(["report", "--open", ...DATA], { BROWSER: home.path("browser.sh") });
  expect(ended).toMatchObject({ exitCode: 0, coverage: { run: { id: "run-2" } } });

  await until(() => existsSync(home.path("opened")));
  const url = pathToFileURL(home.path("tpucheck-report/coverage/index.html")).href;
  expect(readFileSync(home.path("opened"), "utf8")).toBe(`${url}\n`);
});
