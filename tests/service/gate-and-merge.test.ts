import { expect, test } from "vitest";
import { check, listRuns, readResults, run, UsageError } from "../../src/index.js";
import { reading } from "../../src/store/reading.js";
import { BIN } from "../support/cli.js";
import { completeRun, fleet } from "../support/fleet.js";

test("two checks started at once share the default store, each with its own verdict", async () => {
  const world = await fleet();
  await world.worker("alice", { concurrency: 2 });
  const [good, bad] = await Promise.all([
    world.run(["check", ...world.models("slow")]),
    world.run(["check", ...world.models("fail")]),
  ]);
  expect([good.exitCode, bad.exitCode]).toEqual([0, 1]);
  const runs = await listRuns({ data: world.path(".tpucheck") });
  expect(runs.map(({ state }) => state)).toEqual(["complete", "complete"]);
  expect(runs[0]).toMatchObject({ probes: [], settings: { performance: false, tpuTargets: [] } });
  expect(world.reports().performance).toBeUndefined();
});

test("check compares with a baseline that its own report then replaces", async () => {
  const world = await fleet();
  const baseline = ["--baseline", "tpucheck-report/coverage/coverage.json"];
  const models = world.models("pass", "fail");
  const gated = (data) =>
    world.run(["check", ...models, ...baseline, "--gate-performance", "--data", data]);
  const alice = await world.worker("alice");
  await world.run(["run", ...models]);
  expect((await gated("same")).exitCode).toBe(0);
  await alice.stop("SIGTERM");

  const slow = await world.worker("slow", { slowdown: 5 });
  const slower = await gated("slower");
  expect(slower.exitCode).toBe(1);
  expect(slower.stdout).toContain("Performance failed");
  await slow.stop("SIGTERM");

  await world.worker("broken", { broken: true });
  const worse = await world.run(["check", ...models, ...baseline]);
  expect(worse.exitCode).toBe(1);
  expect(worse.stdout).toMatch(/1 model regressed/);
});

test("shards merge into one run, with their artifacts, and never without one of them", async () => {
  const world = await fleet();
  await world.worker("alice");
  const models = world.models("pass-1", "pass-2", "pass-3", "pass-4", "fail", "artifact");
  await Promise.all(
    [1, 2].map((shard) =>
      world.run([
        "run",
        ...models,
        "--shard",
        `${shard}/2`,
        "--data",
        `shard-${shard}`,
        "--out",
        `out-${shard}`,
      ]),
    ),
  );
  expect(world.logged("start")).toHaveLength(6);
  const short = await world.run(["merge", "shard-1"]);
  expect([short.exitCode, short.stderr]).toEqual([
    2,
    "tpucheck: Cannot merge: shard 2/2 is missing.\n",
  ]);

  const { exitCode, coverage } = await world.run(["merge", "shard-1", "shard-2"]);
  expect([exitCode, coverage.models.length, coverage.run.selection]).toEqual([
    0,
    6,
    "6 named models",
  ]);
  const [{ sha256 }] = (await completeRun(world))["artifact.py"].artifacts;
  expect(await reading(world.path(".tpucheck"), (store) => store.artifacts.has(sha256))).toBe(true);
});

test("the programmatic API runs, checks, aborts and reads back", async () => {
  const world = await fleet();
  await world.worker("alice");
  const [failing] = world.models("fail");
  const place = { redis: world.redis.url, data: world.path("data"), out: world.path("out") };
  const checked = await check({ ...place, models: ["arch:bert", world.path(failing)] });
  expect(checked).toMatchObject({
    exitCode: 1,
    reports: { coverage: world.path("out/coverage/index.html") },
  });
  const statuses = [];
  for await (const { status } of readResults(checked.run.id, place)) statuses.push(status);
  expect(statuses).toEqual(["pass", "fail"]);

  const stop = new AbortController();
  const hooks = { signal: stop.signal, onResult: () => stop.abort() };
  const aborted = await run({ ...place, models: ["arch:bert", "arch:gpt2"] }, hooks);
  expect(aborted.run.state).toBe("partial");
  await expect(run({ ...place, modes: ["fast"] })).rejects.toThrow(UsageError);
});

test("a terminal gets progress that is redrawn, with an estimate", async () => {
  const world = await fleet();
  await world.worker("alice");
  const command = `stty cols 100 rows 30; exec "$NODE" "$BIN" run ${world.models("pass", "hold").join(" ")}`;
  const env = { CI: undefined, TERM: "xterm", NODE: process.execPath, BIN };
  const terminal = world.spawn("script", ["-qec", command, "/dev/null"], env);
  await terminal.says(/1 of 2 models done; 1 pass; about \d+ s left/);
  await terminal.says(/hold.py: execute fuse high/);
  world.release();
  const { exitCode, stdout } = await terminal.ended;
  expect(exitCode).toBe(0);
  expect(stdout).toContain("\u001b[2K");
});
