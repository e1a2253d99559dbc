/**
 * Puts N models through BullMQ, the store and both reports, with a job that only makes up a
 * result of 15 cells. The coordinator is the real `tpucheck run`.
 */
import { spawn } from "node:child_process";
import { once } from "node:events";
import {
  mkdirSync,
  mkdtempSync,
  openSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { cpus, loadavg, tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { Redis } from "ioredis";
import { reading } from "../../src/store/reading.js";
import { bundleScript } from "../../tests/support/bundle.js";
import { RedisServer } from "../../tests/support/redis-server.js";

const ROOT = process.cwd();

const REPORT_USAGE = `import { writeFileSync } from "node:fs";
process.on("exit", () => writeFileSync(process.env.USAGE_FILE, JSON.stringify(process.resourceUsage())));`;

function measured(folder: string, name: string, args: string[]) {
  const file = join(folder, `${name}.usage`);
  const log = join(folder, `${name}.log`);
  const hook = pathToFileURL(join(folder, "usage.mjs")).href;
  const env = { ...process.env, USAGE_FILE: file };
  const child = spawn(process.execPath, ["--import", hook, ...args], {
    cwd: folder,
    env,
    stdio: ["ignore", "ignore", openSync(log, "w")],
  });
  const usage = once(child, "exit").then(([code]) => {
    if (code !== 0)
      throw new Error(`The ${name} failed:\n${readFileSync(log, "utf8").slice(-2000)}`);
    const used: NodeJS.ResourceUsage = JSON.parse(readFileSync(file, "utf8"));
    return { cpuMs: (used.userCPUTime + used.systemCPUTime) / 1000, peakMb: used.maxRSS / 1000 };
  });
  return { child, usage };
}

async function redisUsage(url: string) {
  const client = new Redis(url);
  const info = await client.info();
  client.disconnect();
  const field = (name: string) => Number(new RegExp(`^${name}:(\\S+)`, "m").exec(info)?.[1]);
  const cpuMs = (field("used_cpu_user") + field("used_cpu_sys")) * 1000;
  return { cpuMs, peakMb: field("used_memory_peak") / 1e6 };
}

function writeModels(folder: string, count: number): void {
  mkdirSync(join(folder, "models"));
  const names = Array.from(
    { length: count },
    (_, index) => `models/${index % 10 ? "pass" : "fail"}-${index}.py`,
  );
  for (const name of names) writeFileSync(join(folder, name), "");
  writeFileSync(join(folder, "models.txt"), names.join("\n"));
}

async function sweep(folder: string, url: string, count: number) {
  writeModels(folder, count);
  writeFileSync(join(folder, "usage.mjs"), REPORT_USAGE);
  const script = JSON.stringify({ folder, url, concurrency: 4 });
  const worker = measured(folder, "worker", [
    bundleScript(ROOT, "tests/support/scripted-process.ts"),
    script,
  ]);
  const started = performance.now();
  const args = [join(ROOT, "bin/tpucheck.js"), "run", "--list", "models.txt", "--redis", url];
  const coordinator = await measured(folder, "coordinator", args).usage.finally(() =>
    worker.child.kill(),
  );
  const wallMs = performance.now() - started;

  const data = join(folder, ".tpucheck");
  const { pass, fail } = await reading(data, (store) => store.counts(store.resolveRun().id));
  if (pass + fail !== count) throw new Error(`Only ${pass + fail} of ${count} models were judged.`);
  const redis = await redisUsage(url);
  const each = (amount: number) => Number((amount / count).toFixed(2));
  return {
    "wall ms a model": each(wallMs),
    "coordinator CPU ms a model": each(coordinator.cpuMs),
    "worker CPU ms a model": each((await worker.usage).cpuMs),
    "Redis CPU ms a model": each(redis.cpuMs),
    "coordinator peak MB": Math.round(coordinator.peakMb),
    "Redis peak MB": Math.round(redis.peakMb),
    "store kB a model": each(statSync(join(data, "store.sqlite")).size / 1000),
    "load average": Number(loadavg()[0]?.toFixed(1)),
  };
}

const sizes = process.argv.length > 2 ? process.argv.slice(2).map(Number) : [5000, 50_000];
console.log(`${cpus().length} x ${cpus()[0]?.model}, Node ${process.versions.node}`);
const wallMs: number[] = [];
for (const count of sizes) {
  const folder = mkdtempSync(join(tmpdir(), "tpucheck-bench-"));
  const redis = await RedisServer.start(folder, ["--appendonly", "yes"]);
  try {
    const figures = await sweep(folder, redis.url, count);
    console.log(`${count} models`, figures);
    wallMs.push(figures["wall ms a model"]);
  } finally {
    await redis.kill();
    rmSync(folder, { recursive: true });
  }
}
const growth = wallMs.map((ms) => (ms / (wallMs[0] ?? ms)).toFixed(2));
console.log(`Wall time a model, against the first size: ${growth.join(", ")}`);
