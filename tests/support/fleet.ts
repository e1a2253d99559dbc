import { Redis } from "ioredis";
import { expect, onTestFinished } from "vitest";
import { plannedCells } from "../../src/protocol/cells.js";
import type { Result } from "../../src/protocol/results.js";
import { cellId } from "../../src/protocol/vocabulary.js";
import { listWorkers } from "../../src/queue/redis/roster.js";
import { reading } from "../../src/store/reading.js";
import { PACKAGE_ROOT } from "../../src/toolchain/paths.js";
import { bundleScript } from "./bundle.js";
import { Project, until } from "./cli.js";
import { RedisServer } from "./redis-server.js";
import { checkerLog } from "./scripted-checker.js";
import type { ProcessScript } from "./scripted-process.js";

let bundle: string | undefined;

export function startScripted(project: Project, script: Partial<ProcessScript> = {}) {
  bundle ??= bundleScript(PACKAGE_ROOT, "tests/support/scripted-process.ts");
  const argument = JSON.stringify({ folder: project.dir, ...script });
  return project.spawn(process.execPath, [bundle, argument]);
}

/** The newest run's results by id, once it is shown to hold every planned cell exactly once. */
export function completeRun(project: Project, data = ".tpucheck") {
  return reading(project.path(data), (store) => {
    const run = store.resolveRun();
    const results = [...store.results(run.id)];
    expect(run.state).toBe("complete");
    expect(results.map(({ key }) => key)).toEqual(store.plan(run.id).map(({ key }) => key));
    const planned = plannedCells(run.settings).map(cellId).sort();
    for (const { cells } of results) expect(cells.map(cellId).sort()).toEqual(planned);
    return Object.fromEntries(results.map((result) => [result.id, result]));
  });
}

export function attemptsOf(result: Result | undefined) {
  return result?.attempts.map(({ worker, outcome }) => `${worker} ${outcome}`);
}

/** A project with a Redis of its own, and workers that run the scripted checker. */
export class Fleet extends Project {
  redis!: RedisServer;

  async ask<T>(question: (client: Redis) => Promise<T>) {
    const client = new Redis(this.redis.url);
    try {
      return await question(client);
    } finally {
      client.disconnect();
    }
  }

  async worker(name: string, script: Partial<ProcessScript> = {}) {
    const worker = startScripted(this, { url: this.redis.url, name, ...script });
    await this.online(name);
    return worker;
  }

  online(name: string) {
    return this.ask((client) =>
      until(
        async () => (await listWorkers(client)).some((worker) => worker.name === name),
        600_000,
      ),
    );
  }

  /** Makes an empty file for each model, and gives the arguments that send them to Redis. */
  models(...names: string[]) {
    for (const name of names) this.write(`${name}.py`, "");
    return [...names.map((name) => `${name}.py`), "--redis", this.redis.url];
  }

  /** For example `start hold-1 alice`. */
  logged(start: string) {
    return checkerLog(this.dir).filter((line) => line.startsWith(start));
  }

  reaches(start: string, times = 1) {
    return until(() => this.logged(start).length >= times);
  }

  release() {
    this.write("release", "");
  }

  /** What a run has put in Redis. */
  async runKeys() {
    const keys = await this.ask((client) => client.keys("*"));
    return keys.filter((key) => /\d{8}-\d{6}/.test(key));
  }

  override async remove() {
    await this.redis.kill();
    await super.remove();
  }
}

export async function fleet(redisOptions: string[] = []) {
  const made = new Fleet();
  made.redis = await RedisServer.start(made.dir, redisOptions);
  onTestFinished(() => made.remove());
  return made;
}
