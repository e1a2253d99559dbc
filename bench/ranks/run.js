// The CPU time of a training cell on several ranks, against the same cell on one.
// Usage: node bench/ranks/run.js [MODEL]
import { equal } from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const BIN = fileURLToPath(new URL("../../bin/tpucheck.js", import.meta.url));
const MODEL = process.argv[2] ?? "sentence-transformers/all-MiniLM-L6-v2";
const CELL = ["--workloads", "train", "--modes", "strict", "--precisions", "highest"];
const folder = mkdtempSync(join(tmpdir(), "tpucheck-bench-"));

/** Of every process that has ended beneath this one, in seconds. */
function childrensTime() {
  const fields = readFileSync("/proc/self/stat", "utf8")
    .replace(/^.*\) /, "")
    .split(" ");
  return (Number(fields[13]) + Number(fields[14])) / 100;
}

function cpuSeconds(...args) {
  const before = childrensTime();
  equal(spawnSync(process.execPath, [BIN, ...args], { cwd: folder, stdio: "ignore" }).status, 0);
  return childrensTime() - before;
}

/** With the reference cached, and with no compiled program. */
function check(...flags) {
  const cache = join(folder, ".tpucheck", "cache");
  spawnSync("find", [cache, "-path", "*/programs-*/*", "-delete"]);
  return cpuSeconds("check", MODEL, ...CELL, "--rerun", ...flags);
}

try {
  check();
  // It imports everything and proves the backend, as every command does once.
  const start = cpuSeconds("doctor");
  const one = check() - start;
  console.log(
    `Starting takes ${start.toFixed(1)} s, which is left out. One rank: ${one.toFixed(1)} s`,
  );
  for (const ranks of [2, 4]) {
    for (const parallel of ["ddp", "fsdp"]) {
      const seconds = check("--ranks", `${ranks}`, "--parallel", parallel) - start;
      const ratio = (seconds / one / ranks).toFixed(2);
      console.log(`${parallel} on ${ranks}: ${seconds.toFixed(1)} s, or ${ratio} N times as much`);
    }
  }
} finally {
  rmSync(folder, { recursive: true });
}
