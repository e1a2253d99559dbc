// Makes eight builds by patching the pinned wheel, and has `bisect` find the first whose abs is wrong.
// Usage: node bench/bisect/run.js [FIRST_BAD], from 1 to 8.
import { equal, ok } from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const FIRST_BAD = Number(process.argv[2] ?? 6);
const [PIN] = readFileSync(here("../../runners/requirements.txt"), "utf8").match(
  /^torch-tpu==\S+/m,
);
const folder = mkdtempSync(join(tmpdir(), "tpucheck-bench-"));

function tpucheck(...args) {
  const options = { cwd: folder, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] };
  return execFileSync(process.execPath, [here("../../bin/tpucheck.js"), ...args], options);
}

try {
  execFileSync("python3", ["-m", "pip", "download", "--no-deps", PIN], { cwd: folder });
  const [wheel] = readdirSync(folder);
  const builds = [1, 2, 3, 4, 5, 6, 7, 8].map((number) => {
    const copy = join(`build-${number}`, wheel);
    mkdirSync(join(folder, `build-${number}`));
    const health = number < FIRST_BAD ? "good" : "bad";
    execFileSync("python3", [here("patch.py"), wheel, copy, `${number}`, health], { cwd: folder });
    return copy;
  });
  const cell = ["--modes", "strict", "--precisions", "highest"];
  const { firstBad, trials } = JSON.parse(
    tpucheck("bisect", "op:abs", ...builds, ...cell, "--json"),
  );
  console.log(`${tpucheck("runs")}Found ${firstBad} in ${trials.length} trials.`);
  equal(firstBad, builds[FIRST_BAD - 1]);
  ok(trials.length <= 4);
} finally {
  rmSync(folder, { recursive: true });
}
