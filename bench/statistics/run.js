// The addon against NumPy on two float32 tensors of 1 GiB. Usage: node bench/statistics/run.js
import { deepEqual } from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { ensureBuild } from "../../src/toolchain/bootstrap/build.js";

await ensureBuild(console.error);
const { compareTensors } = await import("../../dist/tensors/statistics.js");
const { ensurePinnedPython } = await import("../../dist/toolchain/pinned-environment.js");

const ROUNDS = 3;
const SCRIPT = fileURLToPath(new URL("with_numpy.py", import.meta.url));
const python = await ensurePinnedPython(console.error);
const folder = mkdtempSync(join(tmpdir(), "tpucheck-bench-"));
const [reference, candidate] = ["reference", "candidate"].map((name) => join(folder, name));

const numpy = (action) => `${execFileSync(python, [SCRIPT, action, reference, candidate])}`;
const sum = (values) => values.reduce((total, value) => total + value);
const digits = (run) => [run.errorSquares, run.columnErrorSquares].map((x) => x.toPrecision(9));

/** Memory that is not a view of a file, where any copy would have to live. */
function privateMegabytes() {
  return /RssAnon:\s+(\d+)/.exec(readFileSync("/proc/self/status", "utf8"))[1] / 1024;
}

async function addon() {
  const before = privateMegabytes();
  let peak = before;
  const sample = () => {
    peak = Math.max(peak, privateMegabytes());
  };
  const sampler = setInterval(sample, 10);
  const start = performance.now();
  const options = { name: "x", rowWidth: 4096, fillThreshold: 1e6, columns: true };
  const { rows, columns } = await compareTensors({ reference, candidate, ...options });
  const ms = performance.now() - start;
  clearInterval(sampler);
  sample();
  const totals = {
    errorSquares: sum(rows.errorSquares),
    columnErrorSquares: sum(columns.errorSquares),
  };
  return { ms, megabytes: peak - before, ...totals };
}

try {
  numpy("write");
  const runs = { addon: [], whole: [], chunked: [] };
  for (let round = 0; round < ROUNDS; round++) {
    runs.addon.push(await addon());
    for (const method of ["whole", "chunked"]) {
      runs[method].push(JSON.parse(numpy(method)));
      deepEqual(digits(runs[method][round]), digits(runs.addon[round]));
    }
  }
  const best = (method) => Math.min(...runs[method].map(({ ms }) => ms));
  const megabytes = Math.max(...runs.addon.map((run) => run.megabytes));
  console.log(`Best of ${ROUNDS}, with the files in the page cache`);
  console.log(
    `addon: ${best("addon").toFixed(0)} ms, ${megabytes.toFixed(0)} MB of private memory`,
  );
  for (const method of ["whole", "chunked"]) {
    const ratio = (best(method) / best("addon")).toFixed(1);
    console.log(`NumPy, ${method}: ${best(method).toFixed(0)} ms, ${ratio} times as long`);
  }
} finally {
  rmSync(folder, { recursive: true });
}
