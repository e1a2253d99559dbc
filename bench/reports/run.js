// Publishes and browses a large run of made-up results. Usage: node bench/reports/run.js [MODELS...]
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { loadavg, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { chromium } from "@playwright/test";
import { build } from "esbuild";
import { ensureBuild } from "../../src/toolchain/bootstrap/build.js";

await ensureBuild(console.error);
const { Store } = await import("../../dist/store/store.js");
const { publishReports } = await import("../../dist/publish/publish.js");

const QUERIES = ["model-1", "mismatch", "org-7 bert", "no such model", ""];
const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const folder = mkdtempSync(join(tmpdir(), "tpucheck-bench-"));

/** Node 20 cannot import the tests' TypeScript helpers as they are. */
async function importSupport(name) {
  const outfile = join(folder, `${name}.mjs`);
  const entryPoints = [here(`../../tests/support/${name}.ts`)];
  await build({ entryPoints, outfile, bundle: true, platform: "node", format: "esm" });
  return import(pathToFileURL(outfile).href);
}

/** Two nights, with a tenth of the models failing. The first was published in its time. */
async function fillStore(data, out, count) {
  const { createRun, mismatchedModel, sampleModel } = await importSupport("sample-runs");
  const keys = Array.from({ length: count }, (_, index) => `org-${index % 97}/model-${index}`);
  const store = Store.open(data);
  for (const night of [0, 1]) {
    const run = createRun(store, keys);
    store.write(() => {
      for (const [index, key] of keys.entries()) {
        store.saveResult(run.id, index % 10 === night ? mismatchedModel(key) : sampleModel(key));
      }
    });
    if (night === 0) await publishReports(store, run.id, out);
  }
  store.close();
}

/** In a process of its own, so that the peak memory is the publisher's alone. */
function publish(data, out) {
  return JSON.parse(execFileSync(process.execPath, [here("publish.js"), data, out]));
}

/** Runs in the page: the time from typing until the next frame has been drawn. */
async function timeFilter(query) {
  const search = document.querySelector("input[type=search]");
  const start = performance.now();
  search.value = query;
  search.dispatchEvent(new Event("input", { bubbles: true }));
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const ms = performance.now() - start;
  return { ms, found: document.querySelector("[role=status]").textContent };
}

/** Each call gives the CPU time of the page's thread since the last, which other load barely moves. */
async function cpuMeter(page) {
  const session = await page.context().newCDPSession(page);
  await session.send("Performance.enable", { timeDomain: "threadTicks" });
  let lastMs = 0;
  return async () => {
    const { metrics } = await session.send("Performance.getMetrics");
    const startMs = lastMs;
    lastMs = 1000 * metrics.find(({ name }) => name === "TaskDuration").value;
    return lastMs - startMs;
  };
}

function cost(name, ms, cpuMs) {
  return `${name} ${ms.toFixed(0)} ms (${cpuMs.toFixed(0)} of CPU)`;
}

async function browse(browser, out, kind) {
  const page = await browser.newPage();
  const cpuMs = await cpuMeter(page);
  await page.goto(pathToFileURL(join(out, kind, "index.html")).href);
  const usableMs = await page.evaluate(async () => {
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    if (!document.querySelector("input[type=search]")) throw new Error("The page is not drawn.");
    return performance.now();
  });
  const usable = cost("usable in", usableMs, await cpuMs());
  const filters = [];
  for (const query of QUERIES) {
    filters.push({ ...(await page.evaluate(timeFilter, query)), cpuMs: await cpuMs() });
  }
  if (new Set(filters.map(({ found }) => found)).size < 4) throw new Error("The filter is idle.");

  const start = performance.now();
  await page.locator("td.name > a").last().click();
  await page.locator(".chart svg").first().waitFor();
  const opens = cost("a model opens in", performance.now() - start, await cpuMs());
  await page.close();
  const slowest = (field) => Math.max(...filters.map((filter) => filter[field]));
  return [usable, cost("slowest filter", slowest("ms"), slowest("cpuMs")), opens].join(", ");
}

const counts = process.argv.length > 2 ? process.argv.slice(2).map(Number) : [5000, 50_000];
const browser = await chromium.launch((await importSupport("chromium")).LAUNCH_OPTIONS);
try {
  for (const count of counts) {
    const [data, out] = ["data", "out"].map((name) => join(folder, `${name}-${count}`));
    await fillStore(data, out, count);
    const { seconds, cpuSeconds, megabytes } = publish(data, out);
    console.log(`${count} models of 15 cells, load average ${loadavg()[0].toFixed(1)}`);
    console.log(
      `  both reports built in ${seconds} s (${cpuSeconds} s of CPU), peak ${megabytes} MB`,
    );
    for (const kind of ["coverage", "performance"]) {
      console.log(`  ${kind}: ${await browse(browser, out, kind)}`);
    }
  }
} finally {
  await browser.close();
  rmSync(folder, { recursive: true, force: true });
}
