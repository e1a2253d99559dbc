// The smoke suite, coverage only, against a plain script. Usage: node bench/sweep/run.js
import { equal } from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { ensureBuild } from "../../src/toolchain/bootstrap/build.js";

await ensureBuild(console.error);
const { materialize } = await import("../../dist/sources/hub/materialize.js");
const { DEFAULT_SETTINGS } = await import("../../dist/protocol/job.js");
const { runnerEnvironment } = await import("../../dist/machine/environment.js");
const { hubModel } = await import("../../dist/sources/select/model-name.js");
const { ensureToolchain } = await import("../../dist/toolchain/toolchain.js");
const { reading } = await import("../../dist/store/reading.js");

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const MODELS = readFileSync(here("../../models/suites/smoke.txt"), "utf8").match(/^[^#\s]+/gm);
const COVERAGE_ONLY = ["--no-performance", "--no-probes", "--tpu-targets", "none"];
const CELLS_PER_MODEL = 15;

const toolchain = await ensureToolchain({ log: console.error });
const folder = mkdtempSync(join(tmpdir(), "tpucheck-bench-"));

function seconds(action) {
  const start = performance.now();
  action();
  return (performance.now() - start) / 1000;
}

async function download(repo) {
  const context = { signal: new AbortController().signal, onProgress() {} };
  const { location, release } = await materialize(hubModel({ repo }), DEFAULT_SETTINGS, context);
  await release();
  return location;
}

function plainScript(location) {
  const env = {
    ...runnerEnvironment(toolchain, { scratch: folder, programs: folder }),
    TPU_LIBRARY_PATH: toolchain.bridgeLibrary,
    TPUCHECK_REWRITER_SOCKET: join(mkdtempSync(join(folder, "plain-")), "rewriter"),
    // This cache would serve the medium program at every precision.
    TORCHINDUCTOR_AUTOGRAD_CACHE: "0",
  };
  execFileSync(toolchain.python, [here("plain.py"), location], { env, stdio: "pipe" });
}

async function sweep(flags) {
  const args = [here("../../bin/tpucheck.js"), "run", "--backend", "cpu", ...COVERAGE_ONLY];
  const total = seconds(() =>
    execFileSync(process.execPath, [...args, ...flags], { cwd: folder, stdio: "pipe" }),
  );
  const cells = await reading(join(folder, ".tpucheck"), (store) =>
    [...store.results(store.resolveRun().id)].flatMap((model) => model.cells),
  );
  equal(cells.filter(({ status }) => status === "pass").length, MODELS.length * CELLS_PER_MODEL);
  const byMode = {};
  for (const { mode, durationMs } of cells) byMode[mode] = (byMode[mode] ?? 0) + durationMs / 1000;
  return { total, byMode };
}

try {
  const locations = [];
  for (const model of MODELS) locations.push(await download(model));
  const plain = seconds(() => locations.forEach(plainScript));
  console.log(`plain script: ${plain.toFixed(1)} s`);
  const cases = { "empty caches": [], "every cell again": ["--rerun"], "nothing changed": [] };
  for (const [name, flags] of Object.entries(cases)) {
    const { total, byMode } = await sweep(flags);
    console.log(`${name}: ${total.toFixed(1)} s, ${(plain / total).toFixed(2)} times as fast`);
    if (name === "nothing changed") continue;
    const profile = Object.entries(byMode).map(([mode, time]) => `${mode} ${time.toFixed(0)} s`);
    console.log(`  in cells, over all jobs: ${profile.join(", ")}`);
  }
} finally {
  rmSync(folder, { recursive: true });
}
