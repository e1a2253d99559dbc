import { expect, test } from "vitest";
import { reading } from "../../src/store/reading.js";
import { until } from "../support/cli.js";
import { attemptsOf, completeRun, fleet } from "../support/fleet.js";

/** Short, so that a lost job comes back soon; a worker renews it four times as often. */
const lockMs = 2000;

test("a killed worker's job goes to another, and the lost delivery is listed", async () => {
  const world = await fleet();
  const alice = await world.worker("alice", { lockMs });
  const run = world.start(["run", ...world.models("pass-1", "hold", "pass-2")]);
  await world.reaches("start hold");
  await alice.stop("SIGKILL");
  world.release();
  await world.worker("bob", { lockMs });

  expect((await run.ended).exitCode).toBe(0);
  const results = await completeRun(world);
  expect(results["hold.py"].status).toBe("pass");
  expect(attemptsOf(results["hold.py"])).toEqual(["alice lost", "bob finished"]);
  expect(world.logged("start pass-1")).toHaveLength(1);
});

test("a worker suspended past its lock stops its job, and one result is stored", async () => {
  const world = await fleet();
  const alice = await world.worker("alice", { lockMs });
  const run = world.start(["run", ...world.models("hold")]);
  await world.reaches("start hold alice");
  alice.child.kill("SIGSTOP");
  await world.worker("bob", { lockMs });
  await world.reaches("start hold bob");
  alice.child.kill("SIGCONT");
  await world.reaches("abort hold alice");
  await until(() =>
    reading(
      world.path(".tpucheck"),
      (store) => store.attempts(store.resolveRun().id, "./hold.py")[0].outcome !== "lost",
    ),
  );
  world.release();

  expect((await run.ended).exitCode).toBe(0);
  expect(alice.stderr).toContain("hold.py: stopped, because the job lost its lock");
  expect(attemptsOf((await completeRun(world))["hold.py"])).toEqual([
    "alice handed-back",
    "bob finished",
  ]);
});

test("SIGTERM hands the job back, without waiting for its lock to expire", async () => {
  const world = await fleet();
  const alice = await world.worker("alice", { lockMs: 3_600_000 });
  const run = world.start(["run", ...world.models("hold")]);
  await world.reaches("start hold");
  expect((await alice.stop("SIGTERM")).exitCode).toBe(0);
  await run.says(/Waiting for a cpu worker with this run's versions/);
  world.release();
  await world.worker("bob");

  expect((await run.ended).exitCode).toBe(0);
  const result = (await completeRun(world))["hold.py"];
  expect(attemptsOf(result)).toEqual(["alice handed-back", "bob finished"]);
});

test("a model that kills its worker every time is given up alone, and can be resumed", async () => {
  const world = await fleet();
  let worker = await world.worker("w1", { lockMs, concurrency: 2 });
  const run = world.start(["run", ...world.models("killer", "slow", "pass"), "--no-probes"]);
  for (const name of ["w2", "w3", "w4"]) {
    await worker.ended;
    worker = await world.worker(name, { lockMs, concurrency: 2 });
  }

  expect((await run.ended).exitCode).toBe(3);
  const results = await completeRun(world);
  expect(results["killer.py"]).toMatchObject({ status: "error", reason: "lost" });
  expect(attemptsOf(results["killer.py"])).toEqual(["w1 lost", "w2 lost", "w3 lost"]);
  const published = world.reports().coverage.models.map(({ id, status }) => `${id} ${status}`);
  expect(published).toEqual(["killer.py error", "slow.py pass", "pass.py pass"]);

  await worker.stop("SIGTERM");
  await world.worker("mended", { sturdy: true });
  expect((await world.run(["run", "--resume", "--redis", world.redis.url])).exitCode).toBe(0);
  expect((await completeRun(world))["killer.py"].status).toBe("pass");
  expect(world.logged("start pass")).toHaveLength(1);
});

test("a worker that meets fault after fault rests between jobs, until one goes well", async () => {
  const world = await fleet();
  const alice = await world.worker("alice");
  await world.run(["check", ...world.models("offline-1", "offline-2", "offline-3")]);
  await world.run(["check", ...world.models("pass-1", "pass-2")]);
  await alice.says(/pass-2.py: pass/);
  expect(alice.stderr).toMatch(/Resting .* 3 jobs in a row.*\npass-1.py: started/);
  expect(alice.stderr).toMatch(/pass-1.py: pass\npass-2.py: started/);
});

test("when the last worker leaves, the run ends as partial with exit 3, and resumes", async () => {
  const world = await fleet();
  const alice = await world.worker("alice");
  const run = world.start(["run", ...world.models("pass", "hold"), "--wait", "4"]);
  await world.reaches("start hold");
  await alice.stop("SIGTERM");
  const { exitCode, stderr } = await run.ended;
  expect(exitCode).toBe(3);
  expect(stderr).toMatch(/No cpu worker .* after 4 s/);
  expect(world.reports().coverage.run.state).toBe("partial");

  world.release();
  await world.worker("bob");
  expect((await world.run(["run", "--resume", "--redis", world.redis.url])).exitCode).toBe(0);
  const result = (await completeRun(world))["hold.py"];
  expect(attemptsOf(result)).toEqual(["alice handed-back", "bob finished"]);
  expect(world.logged("start pass")).toHaveLength(1);
});
