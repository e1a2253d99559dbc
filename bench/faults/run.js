// Plants faults in real models, and counts what tpucheck and three published rules catch.
// Usage, after any `npm start`: node bench/faults/run.js [SEEDS]
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { materialize } from "../../dist/hub/materialize.js";
import { investigate } from "../../dist/job/blame.js";
import { Device } from "../../dist/job/device.js";
import { openMachine } from "../../dist/job/engine.js";
import { obtainReference } from "../../dist/job/reference.js";
import { Workbench } from "../../dist/job/workbench.js";
import { readTensor } from "../../dist/native/statistics.js";
import { DEFAULT_SETTINGS } from "../../dist/protocol/job.js";
import { PRECISIONS } from "../../dist/protocol/vocabulary.js";
import { hubModel } from "../../dist/select/model-name.js";
import { PUBLISHED_RULES } from "./published-rules.js";

const SEEDS = Number(process.argv[2] ?? 3);
const SCRIPT = fileURLToPath(new URL("planted.py", import.meta.url));
const FAULTS = [...readFileSync(SCRIPT, "utf8").matchAll(/^ {4}"(.+)": /gm)].map(
  (match) => match[1],
);
const SITES = {
  "sentence-transformers/all-MiniLM-L6-v2":
    /encoder\.layer\.\d\.(intermediate\.dense|attention\.self\.value)$/,
  "distilbert/distilgpt2": /h\.\d\.(mlp\.c_fc|attn\.c_proj)$/,
  "timm/resnet18.a1_in1k": /layer\d\.\d\.conv\d$/,
};
const HIGHEST = { mode: "strict", precision: "highest" };
const CASE = { workload: "forward", variant: "default" };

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
  for (const { name } of outputs) {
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
  const cell = { ...CASE, ...HIGHEST, ...(await device.run(HIGHEST)) };
  const published = await caughtByPublishedRules(device);
  const blame = await investigate(device, [cell]);
  await device.stop();
  const row = {
    tpucheck: cell.status === "fail",
    "right module": blame?.module === module,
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
    const bench = await Workbench.open(machine, { model: spec, settings }, script, signal);
    for (let seed = 0; seed < SEEDS; seed++) {
      const healthy = { model, folder: location, seed };
      plan(healthy);
      const reference = await obtainReference(bench, CASE, () => {});
      const device = new Device(bench, reference);
      for (const precision of PRECISIONS)
        healthyCells.push(await device.run({ mode: "strict", precision }));
      const modules = seed === 0 ? await device.ask("listModules", { case: reference.key }) : [];
      await device.stop();
      const sites = modules.map(({ name }) => name).filter((name) => pattern.test(name));
      for (const [index, fault] of (seed === 0 ? FAULTS : []).entries()) {
        const module = sites[Math.floor((index * sites.length) / FAULTS.length)];
        planted.push(await plant(bench, reference, healthy, fault, module));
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
