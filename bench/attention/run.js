// What a MiniLM cell costs with TorchTPU's attention kernel, against math attention.
// Usage: node bench/attention/run.js [ROUNDS]
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { readResults, run } from "../../dist/index.js";

const ROUNDS = Number(process.argv[2] ?? 2);
const data = mkdtempSync(join(tmpdir(), "tpucheck-bench-"));
const OPTIONS = {
  models: ["sentence-transformers/all-MiniLM-L6-v2"],
  modes: ["strict"],
  performance: false,
  probes: false,
  tpuTargets: [],
  data,
  out: join(data, "report"),
};

async function cellSeconds(options) {
  const { id } = (await run({ ...OPTIONS, ...options })).run;
  const { value: result } = await readResults(id, { data }).next();
  if (result.status !== "pass") throw new Error(result.message);
  return result.cells.map((cell) => cell.durationMs / 1000);
}

try {
  for (const [title, caches] of [
    ["Compiling every program", { fresh: true }],
    ["With compiled programs cached", { rerun: true }],
  ]) {
    const best = { default: [], math: [] };
    for (let round = 0; round < ROUNDS; round += 1) {
      for (const attention of Object.keys(best)) {
        const seconds = await cellSeconds({ ...caches, attention });
        best[attention] = seconds.map((s, level) => Math.min(s, best[attention][level] ?? s));
      }
    }
    const levels = ["medium", "high", "highest"].map((name, level) => {
      const [kernel, math] = [best.default[level], best.math[level]];
      return `${name} ${kernel.toFixed(2)} s / ${math.toFixed(2)} s = ${(kernel / math).toFixed(2)}`;
    });
    console.log(`${title}: ${levels.join(", ")}`);
  }
} finally {
  rmSync(data, { recursive: true, force: true });
}
