import { spawnSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { expect, test } from "vitest";
import { reading } from "../../src/store/reading.js";
import { BIN, until } from "../support/cli.js";
import { attemptsOf, completeRun, fleet } from "../support/fleet.js";

test("results wait for a killed coordinator, and its resume needs no worker", async () => {
  const world = await fleet();
  const alice = await world.worker("alice");
  const resume = ["run", "--resume", "--redis", world.redis.url];
  const run = world.start(["run", ...world.models("pass", "hold", "artifact"), "--no-probes"]);
  await run.says(/\[1\/3\]/);
  const rival = await world.run(resume);
  expect(rival.exitCode).toBe(2);
  expect(rival.stderr).toMatch(/still going on in another process/);

  await run.stop("SIGKILL");
  expect((await world.run(["runs"])).stdout).toMatch(/cpu +interrupted +3 +1 /);
  world.release();
  await alice.says(/artifact.py: pass/);
  await alice.stop("SIGTERM");

  expect((await world.run(resume)).exitCode).toBe(0);
  const [{ sha256 }] = (await completeRun(world))["artifact.py"].artifacts;
  expect(await reading(world.path(".tpucheck"), (store) => store.artifacts.has(sha256))).toBe(true);
  expect(world.logged("start")).toHaveLength(3);
});

test("Ctrl-C stops the workers and publishes a partial run, which resumes", async () => {
  const world = await fleet();
  await world.worker("alice");
  const run = world.start(["run", ...world.models("pass-1", "hold", "pass-2")]);
  await run.says(/\[1\/3\]/);
  await world.reaches("start hold");
  const { exitCode, stderr } = await run.stop("SIGINT");
  expect(exitCode).toBe(3);
  expect(stderr).toMatch(/The run is partial. To finish it: tpucheck run --resume \d+/);
  expect(world.reports().coverage.run.state).toBe("partial");
  await world.reaches("abort hold");
  await until(async () => (await world.runKeys()).length === 0);

  world.release();
  const resumed = await world.run(["run", "--resume", "--redis", world.redis.url]);
  expect(resumed).toMatchObject({ exitCode: 0, coverage: { run: { state: "complete" } } });
  expect(resumed.coverage.run.probes).toHaveLength(29);
  await completeRun(world);
  expect(world.logged("start pass")).toHaveLength(2);
});

test.for([
  { kind: "that keeps its data", options: ["--appendonly", "yes", "--appendfsync", "always"] },
  { kind: "that comes back empty", options: [] },
])("a run outlasts the death of a Redis $kind", async ({ options }) => {
  const world = await fleet(options);
  const alice = await world.worker("alice");
  const run = world.start(["run", ...world.models("pass-1", "hold", "pass-2")]);
  await run.says(/\[1\/3\]/);
  await world.reaches("start hold");
  await world.redis.kill();
  await Promise.all([run.says(/Waiting for Redis/), alice.says(/Waiting for Redis/)]);
  world.release();
  await world.redis.restart();

  const { exitCode, stderr } = await run.ended;
  expect(exitCode).toBe(0);
  expect(stderr.includes("Redis has lost jobs")).toBe(options.length === 0);
  const results = await completeRun(world);
  expect(Object.values(results).map(({ status }) => status)).toEqual(["pass", "pass", "pass"]);
  expect(attemptsOf(results["hold.py"]).at(-1)).toBe("alice finished");
  expect(world.logged("start pass-1")).toHaveLength(1);
});

/** Runs its arguments with `small` as a tiny disk, then copies what fitted to `.tpucheck`. */
function withLittleSpace(): [string, string[]] {
  const script = (limit) => `${limit} "$@"; code=$?; cp -a small .tpucheck; exit $code`;
  const canMount =
    spawnSync("unshare", ["-rm", "mount", "-t", "tmpfs", "none", "/tmp"]).status === 0;
  if (canMount) {
    return [
      "unshare",
      ["-rm", "sh", "-c", script("mount -t tmpfs -o size=400k none small &&"), "-"],
    ];
  }
  console.warn("Cannot mount a small disk here, so a limit on file size stands in for it.");
  return ["sh", ["-c", script("prlimit --fsize=400000"), "-"]];
}

test.for([
  { what: "results", names: Array.from({ length: 150 }, (_, index) => `pass-${index}`) },
  { what: "an artifact", names: ["pass", "artifact"] },
])("a disk too full for $what is exit 3, and loses nothing", async ({ names }) => {
  const world = await fleet();
  await world.worker("alice");
  mkdirSync(world.path("small"));
  const [command, prefix] = withLittleSpace();
  const args = [process.execPath, BIN, "run", ...world.models(...names), "--data", "small"];
  const { exitCode, stderr } = await world.spawn(command, [...prefix, ...args]).ended;
  expect(stderr).toMatch(/^tpucheck: .*Cannot (write to the store|keep an artifact)/m);
  expect(stderr).toContain("--resume");
  expect(exitCode).toBe(3);

  expect((await world.run(["run", "--resume", "--redis", world.redis.url])).exitCode).toBe(0);
  const results = Object.values(await completeRun(world));
  expect(results.filter(({ status }) => status === "pass")).toHaveLength(names.length);
  expect(world.logged("start")).toHaveLength(names.length);
});
