import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import type { Result } from "../../src/protocol/results.js";
import { publishReports } from "../../src/publish/publish.js";
import { Store } from "../../src/store/store.js";
import { sampleModel, saveRun, stoppedModel } from "../support/sample-runs.js";
import { test } from "./fixtures.js";
import { modelNames } from "./looks.js";

async function publish(dir: string, results: Result[], unfinished: string[] = []) {
  const store = Store.open(join(dir, "data"));
  store.write(() => saveRun(store, results, { unfinished, conditions: undefined, probes: [] }));
  await publishReports(store, "latest", dir);
  store.close();
}

test("an empty run says so in every view", async ({ page, site }) => {
  await publish(join(site.dir, "empty"), []);
  const texts = {
    "coverage/index.html": "This run has no models",
    "coverage/index.html#view=fix": "nothing to fix",
    "coverage/index.html#view=operators": "No model in this run was exported",
    "coverage/index.html#view=probes": "no probes",
    "coverage/index.html#view=trend": "A trend needs two",
    "coverage/index.html#view=compare": "nothing to compare",
    "performance/index.html": "No cell was timed",
  };
  for (const [path, text] of Object.entries(texts)) {
    await page.goto(`${site.disk}/empty/${path}`);
    await expect(page.getByRole("main")).toContainText(text);
  }
});

test("a partial run in which all else fails shows both", async ({ page, site }) => {
  const crash = {
    status: "fail",
    reason: "crash",
    stage: "execute",
    message: "Killed by SIGSEGV.",
  } as const;
  await publish(join(site.dir, "partial"), [stoppedModel("a/crash", crash)], ["b/late"]);
  await page.goto(`${site.disk}/partial/coverage/index.html`);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("0 of 1 judged model passes");
  await expect(page.getByRole("row", { name: "a/crash" })).toContainText("Killed by SIGSEGV.");
  await page.getByRole("link", { name: "No result for 1 of 2 planned models" }).click();
  await page.getByRole("link", { name: "b/late" }).click();
  await expect(page.locator(".banner.error")).toContainText(
    "the run stopped before this model ended",
  );

  await page.goto(`${site.disk}/partial/performance/index.html`);
  await expect(page.getByRole("main")).toContainText(
    "Not measured: 2 models (1 fail, 1 no result)",
  );
});

test("the models that fit a chip can be picked out", async ({ page, site }) => {
  const [fitting, large] = [sampleModel("a/small"), sampleModel("a/large")];
  Object.assign(large.tpuCompile[0], { status: "fail", reason: "too-large" });
  await publish(join(site.dir, "fit"), [
    fitting,
    large,
    { ...sampleModel("a/untried"), tpuCompile: [] },
  ]);
  await page.goto(`${site.disk}/fit/coverage/index.html`);
  for (const [choice, id] of [
    ["v6e", "a/small"],
    ["not v6e", "a/large"],
  ]) {
    await page.getByLabel("Fits").selectOption(choice);
    await expect(modelNames(page)).toHaveText([id]);
  }
});

test("a long run is paged, and a lost data file is named", async ({ page, site }) => {
  await publish(
    join(site.dir, "long"),
    Array.from({ length: 60 }, (_, index) => sampleModel(`m/${index}`)),
  );
  rmSync(join(site.dir, "long/coverage/report-data/models-0.js"));
  await page.goto(`${site.disk}/long/coverage/index.html`);
  for (const rows of ["26–50 of 60", "51–60 of 60"]) {
    await page.getByRole("button", { name: "Next" }).click();
    await expect(page.getByText(rows)).toBeVisible();
  }
  await expect(page.getByRole("button", { name: "Next" })).toBeFocused();
  await page.getByRole("link", { name: "m/59" }).click();
  await expect(page.getByRole("region", { name: "Run it again" })).toContainText("check m/59@");

  await page.goto(`${site.disk}/long/coverage/index.html#model=m/0`);
  await expect(page.getByRole("alert")).toContainText("Cannot load report-data/models-0.js");
});
