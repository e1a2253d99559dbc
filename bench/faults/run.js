// Plants faults in real models, and counts what tpucheck and three published rules catch.
// Usage, after any `npm start`: node bench/faults/run.js [SEEDS]
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { investigate } from "../../dist/checks/model/blame.js";
import { CellExecutor } from "../../dist/checks/model/cell-executor.js";
import { consultOracle } from "../../dist/checks/model/oracle.js";
import { ModelWorkspace } from "../../dist/checks/model/workspace.js";
import { openMachine } from "../../dist/machine/machine.js";
import { DEFAULT_SETTINGS } from "../../dist/protocol/job.js";
import { PRECISIONS } from "../../dist/protocol/vocabulary.js";
import { casesOf } from "../../dist/protocol/workloads.js";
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

async function caughtByPublishedRules(executor) {
  const file = join(folder, "outputs.safetensors");
  const { outputs } = await executor.ask("execute", {
    ...executor.request(HIGHEST),
    file,
    raised: {},
  });
  const { folder: caseFolder, manifest } = executor.oracle;
  const caught = Object.fromEntries(Object.keys(PUBLISHED_RULES).map((rule) => [rule, false]));
  // These rules look at what one call returns.
  for (const { name } of outputs.filter((output) => !output.name.includes(":"))) {
    const expected = await readTensor({ file: join(caseFolder, manifest.float32), name });
    const actual = await readTensor({ file, name });
    for (const [rule, passes] of Object.entries(PUBLISHED_RULES))
      caught[rule] ||= !passes(actual, expected);
  }
  return caught;
}

async function plant(workspace, oracle, healthy, fault, module) {
  plan({ ...healthy, fault, module });
  const executor = new CellExecutor(workspace, oracle);
  const cell = { ...oracle.case, ...HIGHEST, ...(await executor.run(HIGHEST)) };
  const published = await caughtByPublishedRules(executor);
  const blame = await investigate(executor, [cell]);
  await executor.stop();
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
    const workspace = new ModelWorkspace(machine, { subject: spec, settings }, script, signal);
    let sites;
    for (let seed = 0; seed < SEEDS; seed++) {
      for (const [workload, faults] of Object.entries(FAULTS)) {
        const healthy = { model, folder: location, seed, workload, sites: pattern.source };
        plan(healthy);
        const oracle = await consultOracle(
          workspace,
          casesOf({ workloads: [workload] })[0],
          () => {},
        );
        const executor = new CellExecutor(workspace, oracle);
        for (const precision of PRECISIONS) {
          const cell = await executor.run({ mode: "strict", precision });
          if (cell.status !== "pass")
            console.error(`${model}, ${workload} at ${precision}: ${cell.message}`);
          healthyCells.push(cell);
        }
        sites ??= (await executor.ask("listModules", { case: oracle.forRunner }))
          .map(({ name }) => name)
          .filter((name) => pattern.test(name));
        await executor.stop();
        for (const [index, fault] of (seed === 0 ? faults : []).entries()) {
          const module = sites[Math.floor((index * sites.length) / faults.length)];
          planted.push(await plant(workspace, oracle, healthy, fault, module));
        }
      }
    }
    await workspace.close();
    await release();
  }
} finally {
  await machine.launcher.close();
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
