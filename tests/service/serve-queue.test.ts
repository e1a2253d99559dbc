import { Queue } from "bullmq";
import { expect, test } from "vitest";
import { until } from "../support/cli.js";
import { completeRun, fleet } from "../support/fleet.js";
import { Served, TOKEN } from "../support/served.js";

/** The scripted checker holds arch:gpt2 until it is released. */
const models = ["arch:bert", "arch:gpt2"];

function untilRun(served: Served, id: string, condition: (run) => unknown) {
  return until(async () => condition((await served.get(`/api/runs/${id}`)).body));
}

test("a run is submitted, watched, cancelled and resumed over HTTP", async () => {
  const world = await fleet();
  const served = await Served.start(world, ["--redis", world.redis.url]);
  expect((await served.post("/api/runs", { models })).body.error).toMatch(/No worker/);
  await world.worker("alice");
  world.write("folder/config.json", "{}");
  for (const name of ["/etc", "./absent.py", "folder"]) {
    const { status, body } = await served.post("/api/runs", { models: [name] });
    expect([status, body.error]).toEqual([
      400,
      "Over the network, a model is a Hub id or arch:TYPE.",
    ]);
  }

  const { status, body } = await served.post("/api/runs", { models, modes: ["strict"] });
  expect([status, body.state]).toEqual([202, "running"]);
  const run = `/api/runs/${body.id}`;
  await untilRun(served, body.id, ({ progress }) => progress.active[0]?.stage === "execute");
  expect((await served.get("/api/workers")).body).toMatchObject([
    { name: "alice", models: ["arch:gpt2"] },
  ]);
  const home = (await served.send("/")).text;
  expect(home).toContain("1 of 2 models done");
  expect(home).toContain("arch:gpt2 on alice: execute fuse high &lt;img");
  expect((await served.send("/metrics")).text).toContain("tpucheck_models_pending 1");
  const published = async () =>
    JSON.parse((await served.send(`/runs/${body.id}/coverage/coverage.json`)).text).run.state;
  expect(await published()).toBe("running");
  expect((await served.post(`${run}/resume`)).status).toBe(409);
  const queued = await world.ask(async (client) => {
    const jobs = (await client.keys("tpucheck:jobs-*")).filter((key) =>
      /\d{8}-\d{6}.*[^k]$/.test(key),
    );
    return JSON.stringify(await Promise.all(jobs.map((key) => client.hget(key, "data"))));
  });
  expect(queued).toContain("arch:gpt2");
  expect(queued + served.process.stderr).not.toContain(TOKEN);

  expect((await served.post(`${run}/cancel`)).body).toMatchObject({
    state: "partial",
    counts: { pass: 1 },
  });
  await world.reaches("abort arch:gpt2");
  expect((await served.post(`${run}/cancel`)).status).toBe(409);

  world.release();
  expect((await served.post(`${run}/resume`)).status).toBe(202);
  await untilRun(served, body.id, ({ state }) => state === "complete");
  await completeRun(world);
  expect(await published()).toBe("complete");

  await world.redis.kill();
  expect((await served.send("/healthz")).status).toBe(503);
  expect((await served.process.stop("SIGTERM")).exitCode).toBe(0);
});

test("a schedule never overlaps itself, and its run outlives a restart of the service", async () => {
  const world = await fleet();
  await world.worker("alice");
  const schedules = [{ name: "often", cron: "* * * * * *", run: { models } }];
  world.write("tpucheck.config.json", JSON.stringify({ redis: world.redis.url, schedules }));
  const first = await Served.start(world);
  await world.reaches("start arch:gpt2");
  await first.process.says(/(Schedule often skips a turn.*){2}/s);
  const runs = (await first.get("/api/runs")).body;
  expect(runs).toMatchObject([{ state: "running", submittedBy: "schedule often" }]);
  expect((await first.process.stop("SIGTERM")).exitCode).toBe(0);

  world.write("tpucheck.config.json", JSON.stringify({ redis: world.redis.url }));
  const second = await Served.start(world);
  world.release();
  await untilRun(second, runs[0].id, ({ state }) => state === "complete");
  await completeRun(world);
  expect(world.logged("start")).toHaveLength(2);
  await world.ask(async (connection) => {
    const queue = new Queue("schedules", { connection, prefix: "tpucheck" });
    await until(async () => (await queue.getJobSchedulersCount()) === 0);
  });
});
