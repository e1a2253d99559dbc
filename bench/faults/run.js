// Plants faults in real models, and counts what tpucheck and three published rules catch.
// Usage, after any `npm start`: node bench/faults/run.js [SEEDS]
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { openMachine } from "../../dist/checks/checker.js";
import { investigate } from "../../dist/checks/model/blame.js";
import { Device } from "../../dist/checks/model/cell-executor.js";
import { consultOracle } from "../../dist/checks/model/oracle.js";
import { Workspace } from "../../dist/checks/model/workspace.js";
import { DEFAULT_SETTINGS } from "../../dist/protocol/job.js";
import { PRECISIONS } from "../../dist/protocol/vocabulary.js";
import { materialize } from "../../dist/sources/hub/materialize.js";
import { hubModel } from "../../dist/sources/select/model-name.js";
import { readTensor } from "../../dist/tensors/statistics.js";
import { PUBLISHED_RULES } from "./published-rules.js";

const SEEDS = Number(process.argv[2] ?? 3);
const SCRIPT = fileURLToPath(new URL("planted.py", import.meta.url));
const faultsIn = (table) => {
  const [entries] = new RegExp(`^${table} = \\{.*?^\\}`, "ms").exec(readFileSync(SCRIPT, "utf8"));
  return [...entries.matchAll(/^ {4}"(.+?)": /gm)].map((match) => match[1]);
};
const FAULTS = {
  forward: [...faultsIn("FAULTS"), ...faultsIn("STATE_FAULTS")],
  train: faultsIn("GRADIENT_FAULTS"),
};
const SITES = {
  "sentence-transformers/all-MiniLM-L6-v2":
    /encoder\.layer\.\d\.(intermediate\.dense|attention\.self\.value)$/,
  "distilbert/distilgpt2": /h\.\d\.(mlp\.c_fc|attn\.c_proj)$/,
  "timm/resnet18.a1_in1k": /layer\d\.\d\.conv\d$/,
};
const HIGHEST = { mode: "strict", precision: "highest" };

const folder = mkdtempSync(join(tmpdir(), "tpucheck-bench-"));
process.env.BENCH_PLAN = join(folder, "plan.json");
const plan = (fields) => writeFileSync(process.env.BENCH_PLAN, JSON.stringify(fields));
const { signal } = new AbortController();
const settings = { ...DEFAULT_SETTINGS, backend: "cpu" };
const machine = await openMachine({ backend: "cpu", dataDir: folder, log: console.error });

async function caughtByPublishedRules(device) {
  const file = join(folder, "outputs.safetensors");
  const { outputs } = await device.ask("execute", { ...device.request(HIGHEST), file });
  const { key, manifest } = device.reference;
  const caught = Object.fromEntries(Object.keys(PUBLISHED_RULES).map((rule) => [rule, false]));
  // These rules look at what one call returns.
  for (const { name } of outputs.filter((output) => !output.name.includes(":"))) {
    const expected = await readTensor({ file: join(key.folder, manifest.float32), name });
    const actual = await readTensor({ file, name });
    for (const [rule, passes] of Object.entries(PUBLISHED_RULES))
      caught[rule] ||= !passes(actual, expected);
  }
  return caught;
}

async function plant(bench, reference, healthy, fault, module) {
  plan({ ...healthy, fault, module });
  const device = new Device(bench, reference);
  const cell = { ...reference.key, ...HIGHEST, ...(await device.run(HIGHEST)) };
  const published = await caughtByPublishedRules(device);
  const blame = await investigate(device, [cell]);
  await device.stop();
  const row = {
    tpucheck: cell.reason === "mismatch",
    // The gradient faults run the encoder alone, so its names lack their first part.
    "right module":
      Boolean(blame?.module) &&
      module.replace(/^transformer\./, "") === blame.module.replace(/^transformer\./, ""),
    ...published,
  };
  console.error(`${healthy.model}: ${fault} in ${module}: ${cell.status}. ${blame?.summary ?? ""}`);
  return { row, cost: blame && blame.durationMs / cell.durationMs };
}

const planted = [];
const healthyCells = [];
try {
  for (const [model, pattern] of Object.entries(SITES)) {
    const spec = hubModel({ repo: model });
    const { location, release } = await materialize(spec, settings, { signal, onProgress() {} });
    const script = { kind: "script", location: SCRIPT, weights: "trained" };
    const bench = await Workspace.open(machine, { model: spec, settings }, script, signal);
    let sites;
    for (let seed = 0; seed < SEEDS; seed++) {
      for (const [workload, faults] of Object.entries(FAULTS)) {
        const healthy = { model, folder: location, seed, workload, sites: pattern.source };
        plan(healthy);
        const reference = await consultOracle(bench, { workload, variant: "default" }, () => {});
        const device = new Device(bench, reference);
        for (const precision of PRECISIONS) {
          const cell = await device.run({ mode: "strict", precision });
          if (cell.status !== "pass")
            console.error(`${model}, ${workload} at ${precision}: ${cell.message}`);
          healthyCells.push(cell);
        }
        sites ??= (await device.ask("listModules", { case: reference.key }))
          .map(({ name }) => name)
          .filter((name) => pattern.test(name));
        await device.stop();
        for (const [index, fault] of (seed === 0 ? faults : []).entries()) {
          const module = sites[Math.floor((index * sites.length) / faults.length)];
          planted.push(await plant(bench, reference, healthy, fault, module));
        }
      }
    }
    await bench.close();
    await release();
  }
} finally {
  await machine.runtime.close();
  rmSync(folder, { recursive: true });
}

for (const column of Object.keys(planted[0].row)) {
  console.log(`${column}: ${planted.filter(({ row }) => row[column]).length} of ${planted.length}`);
}
const alarms = healthyCells.filter(({ status }) => status !== "pass").length;
console.log(`false alarms: ${alarms} of ${healthyCells.length} healthy cells, over ${SEEDS} seeds`);
const costs = planted.flatMap(({ cost }) => cost ?? []).sort((a, b) => a - b);
console.log(
  `blame against the failing cell: median ${costs[costs.length >> 1].toFixed(1)}, most ${costs.at(-1).toFixed(1)} times`,
);
