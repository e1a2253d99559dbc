// The forward sweep at highest, against a plain loop over the same samples.
// Usage: node bench/operators/run.js [N], which takes every Nth entry.
import { equal, notEqual } from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const EVERY = Number(process.argv[2] ?? 1);
const NAMES = readFileSync(here("../../models/suites/operators.txt"), "utf8")
  .match(/(?<=^op:).+/gm)
  .filter((_, position) => position % EVERY === 0);
const folder = mkdtempSync(join(tmpdir(), "tpucheck-bench-"));

function tpucheck(...args) {
  const command = [here("../../bin/tpucheck.js"), ...args];
  return spawnSync(process.execPath, command, { cwd: folder, stdio: "ignore" }).status;
}

function seconds(action) {
  const start = performance.now();
  action();
  return (performance.now() - start) / 1000;
}

function plainLoop() {
  const progress = join(folder, "progress");
  writeFileSync(progress, "0 -1");
  const flags = ["--data", "plain", "--precision", "highest", "--mode", "strict", "--no-summary"];
  for (let starts = 1; ; starts += 1) {
    const before = readFileSync(progress, "utf8");
    if (tpucheck("exec", ...flags, "--", "python", here("plain.py"), progress, ...NAMES) === 0)
      return console.log(`The loop was started ${starts} times.`);
    notEqual(readFileSync(progress, "utf8"), before, "The loop does not get on.");
  }
}

function sweep() {
  const cell = ["--modes", "strict", "--precisions", "highest"];
  const coverageOnly = ["--no-performance", "--no-probes", "--tpu-targets", "none"];
  equal(tpucheck("run", ...NAMES.map((name) => `op:${name}`), ...cell, ...coverageOnly), 0);
}

try {
  tpucheck("doctor", "--data", "set-up");
  const [plain, first, second] = [plainLoop, sweep, sweep].map(seconds);
  console.log(`${NAMES.length} entries. The plain loop: ${plain.toFixed(0)} s`);
  console.log(`The sweep: ${first.toFixed(0)} s, ${(first / plain).toFixed(2)} times as long`);
  console.log(`With nothing changed: ${second.toFixed(1)} s`);
} finally {
  rmSync(folder, { recursive: true });
}
