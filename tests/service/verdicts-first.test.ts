import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { MOST_WAITING } from "../../src/queue/timing-turns.js";
import { until } from "../support/cli.js";
import { attemptsOf, completeRun, fleet } from "../support/fleet.js";

const LOCK_MS = 1500;

/** Such as `start timed-1`, without the worker. */
function steps(world) {
  return world.logged("").map((line) => line.split(" ").slice(0, 2).join(" "));
}

/** Two models have their verdicts, and a third keeps the worker's only slot. */
async function heldSweep(...more) {
  const world = await fleet();
  const alice = await world.worker("alice", { lockMs: LOCK_MS });
  const sweep = world.start(["run", ...world.models("timed-1", "timed-2", "hold", ...more)]);
  await Promise.all([world.reaches("start hold"), sweep.says(/\] pass timed-2\.py/)]);
  return { world, alice, sweep };
}

test("a worker shows every verdict before it times any, and keeps the jobs that wait", async () => {
  const { world, sweep } = await heldSweep();
  await sleep(3 * LOCK_MS);
  expect(world.logged("time")).toEqual([]);
  world.release();

  expect((await sweep.ended).stderr).toContain("timed timed-2.py");
  expect(steps(world).slice(2)).toEqual(["start hold", "time timed-1", "time timed-2"]);
  const results = await completeRun(world);
  expect(results["timed-1.py"].performance.cells).not.toHaveLength(0);
  expect(attemptsOf(results["timed-1.py"])).toEqual(["alice finished"]);
  await until(async () => (await world.runKeys()).length === 0);
});

test("only so many jobs wait, and the oldest is timed first", async () => {
  const world = await fleet();
  await world.worker("alice");
  const names = Array.from({ length: MOST_WAITING + 3 }, (_, at) => `timed-${at}`);
  await world.run(["run", "--no-probes", ...world.models(...names)]);
  const kinds = steps(world).map((step) => step[0]);
  expect(kinds.join("")).toBe(`${"s".repeat(MOST_WAITING)}ststst${"t".repeat(MOST_WAITING)}`);
  expect(world.logged("time")).toEqual(names.map((name) => `time ${name} alice`));
});

test("one model's timings do not wait for a sweep's verdicts", async () => {
  const { world, sweep } = await heldSweep("timed-3");
  const check = world.start(["check", ...world.models("timed-urgent"), "--out", "checked"]);
  const [, id] = await check.says(/Run (\S+) on cpu/);
  await until(async () => (await world.runKeys()).some((key) => key.includes(`:${id}-`)));
  world.release();
  await Promise.all([check.ended, sweep.ended]);
  expect(steps(world).slice(3, 7)).toEqual([
    "start timed-urgent",
    "time timed-urgent",
    "start timed-3",
    "time timed-1",
  ]);
});

test("Ctrl-C keeps the verdicts that were shown, and resuming adds their timings", async () => {
  const { world, sweep } = await heldSweep();
  await sweep.stop("SIGINT");
  const { coverage } = world.reports();
  expect(coverage.run.state).toBe("partial");
  expect(coverage.models.map(({ id, status }) => `${id} ${status}`)).toEqual([
    "timed-1.py pass",
    "timed-2.py pass",
    "hold.py error",
  ]);
  await until(async () => (await world.runKeys()).length === 0);
  expect(world.logged("time")).toEqual([]);

  world.release();
  await world.run(["run", "--resume", coverage.run.id, "--redis", world.redis.url]);
  expect((await completeRun(world))["timed-2.py"].performance.cells).not.toHaveLength(0);
});

test.each(["SIGKILL", "SIGTERM"])("%s costs a model that only waits no try", async (signal) => {
  const { world, alice, sweep } = await heldSweep();
  await alice.stop(signal);
  world.release();
  await world.worker("bob", { lockMs: LOCK_MS });
  await sweep.ended;
  const results = await completeRun(world);
  expect(attemptsOf(results["timed-1.py"])).toEqual(["alice handed-back", "bob finished"]);
  expect(results["timed-1.py"].performance.cells).not.toHaveLength(0);
});

test("a fault of the environment among the timings is retried", async () => {
  const world = await fleet();
  await world.worker("alice");
  await world.run(["run", ...world.models("timed-flaky", "pass")]);
  const result = (await completeRun(world))["timed-flaky.py"];
  expect(result.status).toBe("pass");
  expect(attemptsOf(result)).toEqual(["alice retried", "alice finished"]);
  await until(async () => (await world.runKeys()).length === 0);
});

test("a pause of Redis that ends the locks of waiting jobs loses no model", async () => {
  const { world, sweep } = await heldSweep();
  await world.ask((client) => client.call("CLIENT", "PAUSE", 2 * LOCK_MS));
  await world.reaches("abort hold");
  world.release();
  await sweep.ended;
  const results = await completeRun(world);
  expect(attemptsOf(results["timed-1.py"])).toEqual(["alice handed-back", "alice finished"]);
  expect(world.logged("time").sort()).toEqual(["time timed-1 alice", "time timed-2 alice"]);
});
