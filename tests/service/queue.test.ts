import { readFileSync } from "node:fs";
import { Queue } from "bullmq";
import { expect, test } from "vitest";
import { PROBES } from "../../src/protocol/probes.js";
import { BACKLOG_CHUNKS, Channel } from "../../src/queue/redis/channel.js";
import { queueName } from "../../src/queue/redis/messages.js";
import { reading } from "../../src/store/reading.js";
import { until } from "../support/cli.js";
import { attemptsOf, completeRun, fleet } from "../support/fleet.js";
import { CONDITIONS } from "../support/sample-runs.js";
import { largeArtifact } from "../support/scripted-checker.js";

test("workers share a run, only faults of the environment are retried, and Redis ends clean", async () => {
  const world = await fleet();
  await Promise.all([world.worker("alice"), world.worker("bob")]);
  const models = [
    "slow-1",
    "slow-2",
    "fail",
    "flaky",
    "offline",
    "short",
    "artifact-1",
    "artifact-2",
  ];
  const { exitCode, coverage, performance, stderr } = await world.run([
    "run",
    ...world.models(...models),
  ]);

  expect(exitCode).toBe(0);
  expect(stderr).toMatch(/^\[8\/8\] /m);
  expect(coverage.models).toHaveLength(8);
  expect(coverage.run.probes.map(({ name }) => name)).toEqual(PROBES.map(({ id }) => id));
  expect(performance).toBeDefined();
  const results = await completeRun(world);
  const outcomes = (id) => results[id].attempts.map(({ outcome }) => outcome);
  expect(new Set(world.logged("start").map((line) => line.split(" ")[2])).size).toBe(2);
  expect(results["fail.py"].status).toBe("fail");
  expect(outcomes("fail.py")).toEqual(["finished"]);
  expect(results["flaky.py"].status).toBe("pass");
  expect(outcomes("flaky.py")).toEqual(["retried", "retried", "finished"]);
  expect(results["offline.py"]).toMatchObject({ status: "error", reason: "environment" });
  expect(outcomes("offline.py")).toEqual(["retried", "retried", "finished"]);
  expect(results["short.py"].message).toMatch(/cell forward\/default\/strict\/medium is missing/);

  const [{ sha256 }] = results["artifact-2.py"].artifacts;
  const stored = await reading(world.path(".tpucheck"), (store) => store.artifacts.path(sha256));
  expect(readFileSync(stored).equals(largeArtifact())).toBe(true);
  await until(async () => (await world.runKeys()).length === 0);
});

test("the same sweep, submitted twice, runs twice", async () => {
  const world = await fleet();
  await world.worker("alice");
  const first = await world.run(["run", ...world.models("pass")]);
  const second = await world.run(["run", ...world.models("pass")]);
  expect(second.coverage.run.id).not.toBe(first.coverage.run.id);
  expect(world.logged("start pass")).toHaveLength(2);
});

test("a single model's check goes ahead of a sweep", async () => {
  const world = await fleet();
  await world.worker("alice");
  const sweep = world.start(["run", ...world.models("hold", "pass-1", "pass-2")]);
  await world.reaches("start hold");
  const check = world.start(["check", ...world.models("urgent"), "--out", "checked"]);
  const [, id] = await check.says(/Run (\S+) on cpu/);
  await until(async () => (await world.runKeys()).some((key) => key.includes(`:${id}-`)));
  world.release();

  expect([(await check.ended).exitCode, (await sweep.ended).exitCode]).toEqual([0, 0]);
  const order = world.logged("start").map((line) => line.split(" ")[1]);
  expect(order).toEqual(["hold", "urgent", "pass-1", "pass-2"]);
});

test("a worker with other versions is named, and gets none of the run's jobs", async () => {
  const world = await fleet();
  await Promise.all([
    world.worker("alice", { concurrency: 2 }),
    world.worker("nightly", { torch: "2.15.0" }),
  ]);
  const { stderr, coverage } = await world.run([
    "run",
    ...world.models("slow-1", "slow-2", "pass"),
  ]);
  expect(stderr).toContain(
    "Worker nightly takes no part in this run: its torch is 2.15.0, not 2.14.1",
  );
  expect(coverage.run.conditions.packages.torch.version).toBe("2.14.1");
  expect(world.logged("start").filter((line) => line.endsWith("nightly"))).toEqual([]);
});

test("the backend comes from the workers: tpu is exit 3 without one, and auto prefers it", async () => {
  const world = await fleet();
  await world.worker("alice");
  const refused = await world.run([
    "run",
    ...world.models("pass"),
    "--backend",
    "tpu",
    "--wait",
    "4",
  ]);
  expect(refused).toMatchObject({ exitCode: 3, coverage: undefined });
  expect(refused.stderr).toMatch(/Waiting for a tpu worker.*\ntpucheck: No tpu worker on /);
  expect(await reading(world.path(".tpucheck"), (store) => store.listRuns())).toEqual([]);

  await world.worker("chip", { backend: "tpu" });
  const { coverage } = await world.run(["run", ...world.models("pass")]);
  expect(coverage.run.backend).toBe("tpu");
  expect(world.logged("start")).toEqual(["start pass chip"]);
});

test("a wrong password, or no Redis, is exit 3, and the password is never shown", async () => {
  const world = await fleet(["--requirepass", "right-secret"]);
  const url = world.redis.url.replace("//", "//:wrong-secret@");
  const refused = await world.run(["run", "arch:bert"], { TPUCHECK_REDIS_URL: url });
  expect(refused.exitCode).toBe(3);
  expect(refused.stderr).toMatch(/Redis at 127.0.0.1:\d+ answered: WRONGPASS/);

  await world.redis.kill();
  const absent = await world.run(["run", "arch:bert", "--redis", url, "--wait", "2.5"]);
  expect(absent.exitCode).toBe(3);
  expect(absent.stderr).toMatch(/Waiting for Redis at .*\ntpucheck: No Redis at .*ECONNREFUSED/);
  expect(refused.stderr + absent.stderr).not.toContain("secret");
});

test("a worker refuses local files and malformed jobs, and goes on working", async () => {
  const world = await fleet();
  const worker = await world.worker("alice", { refuseLocalFiles: true });
  await world.ask(async (connection) => {
    const queue = new Queue(queueName(CONDITIONS), { connection, prefix: "tpucheck" });
    await queue.add("model", { runId: "x", channel: "x", job: { version: 9 } });
  });
  await worker.says(/malformed job \(job.version/);

  const { exitCode } = await world.run(["check", "arch:bert", ...world.models("pass")]);
  const results = await completeRun(world);
  expect(exitCode).toBe(3);
  expect(results["pass.py"].message).toMatch(/alice refused the job.*--allow-local-files/);
  expect(attemptsOf(results["arch:bert"])).toEqual(["alice finished"]);
  expect(world.logged("start")).toEqual(["start arch:bert alice"]);
});

test("a channel holds jobs back while artifacts pile up, and takes nothing once closed", async () => {
  const world = await fleet();
  await world.ask(async (client) => {
    const channel = await Channel.open(client, "run-1");
    const sha256 = "a".repeat(64);
    for (let index = 0; index < BACKLOG_CHUNKS; index += 1) {
      await channel.putChunk(sha256, index, Buffer.from("x"));
    }
    await channel.post({ type: "artifact", sha256, chunks: BACKLOG_CHUNKS }, "answered");
    expect(await channel.admission("next")).toBe("postpone");
    await channel.dropChunks(sha256, BACKLOG_CHUNKS, true);
    expect(await channel.admission("next")).toBe("start");
    expect(await channel.admission("answered")).toBe("drop");

    await channel.close();
    await channel.putChunk(sha256, 0, Buffer.from("x"));
    await channel.post({ type: "artifact", sha256, chunks: 1 }, "late");
    expect(await channel.admission("next")).toBe("drop");
    expect(await client.keys("*")).toEqual([]);
  });
});
