import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { attemptsOf, completeRun, fleet } from "../support/fleet.js";
import { freePort } from "../support/redis-server.js";

const lockMs = 1000;

async function expectAllPass(world, run) {
  expect((await run.ended).exitCode).toBe(0);
  const results = Object.values(await completeRun(world));
  expect(results.filter(({ status }) => status !== "pass")).toEqual([]);
  expect(results.flatMap(attemptsOf).filter((attempt) => attempt.endsWith("lost"))).toEqual([]);
}

test("a Redis that is full for many times the lock costs no model", async () => {
  const world = await fleet();
  const alice = await world.worker("alice", { lockMs });
  const names = Array.from({ length: 30 }, (_, index) => `pass-${index}`);
  const run = world.start(["run", ...world.models("hold", "artifact", ...names), "--no-probes"]);
  await world.reaches("start hold");
  await world.ask((client) => client.config("SET", "maxmemory", 1));
  world.release();
  await sleep(8 * lockMs);
  await world.ask((client) => client.config("SET", "maxmemory", 0));
  await expectAllPass(world, run);
  expect(alice.stderr).toContain("it is at its maxmemory");
});

test("pauses of Redis are not lost workers", async () => {
  const world = await fleet();
  await world.worker("alice", { lockMs });
  const run = world.start(["run", ...world.models("hold"), "--no-probes"]);
  for (let starts = 1; starts <= 4; starts += 1) {
    await world.reaches("start hold", starts);
    await world.ask((client) => client.call("CLIENT", "PAUSE", 2 * lockMs));
  }
  await world.reaches("start hold", 5);
  world.release();
  await expectAllPass(world, run);
});

test("a cluster is refused by name", async () => {
  const world = await fleet(["--cluster-enabled", "yes", "--cluster-port", `${await freePort()}`]);
  const { exitCode, stderr } = await world.run(["run", ...world.models("pass"), "--wait", "1"]);
  expect([exitCode, stderr]).toEqual([3, expect.stringContaining("is a cluster")]);
});
