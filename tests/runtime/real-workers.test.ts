import { existsSync, readFileSync } from "node:fs";
import { afterAll, beforeAll, expect, test } from "vitest";
import { reading } from "../../src/store/reading.js";
import { until } from "../support/cli.js";
import { completeRun, Fleet } from "../support/fleet.js";
import { RedisServer } from "../support/redis-server.js";

const TIMEOUT_MS = 900_000;
const CELLS = ["--modes", "strict", "--precisions", "medium,highest", "--jobs", "1"];

/** A small model that runs `onDevice` only when its input is on the device. */
function model(onDevice: string) {
  return `import os
import pathlib
import time

import torch


class Model(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        if x.device.type == "tpu":
${onDevice.replace(/^/gm, " ".repeat(12))}
        return y


def build():
    return Model(32, 16), (torch.randn(8, 32),)
`;
}

const world = new Fleet({ "good.py": model("pass"), "wrong.py": model("y = y * 1.5") });

beforeAll(async () => {
  world.redis = await RedisServer.start(world.dir);
  const names = ["alice", "bob"];
  const workers = names.map((name) => {
    const own = ["--name", name, "--data", name, "--heartbeat-file", `${name}.beat`];
    const shared = ["--redis", world.redis.url, "--jobs", "1", "--allow-local-files", "."];
    return world.start(["worker", "--backend", "cpu", ...own, ...shared]);
  });
  await Promise.all(workers.map((worker) => worker.says(/takes cpu jobs/, TIMEOUT_MS)));
  await until(() => names.every((name) => existsSync(world.path(`${name}.beat`))));
}, TIMEOUT_MS);

afterAll(() => world.remove());

test("two real workers give the verdicts of a local run", { timeout: TIMEOUT_MS }, async () => {
  const args = ["check", "timm/resnet18.a1_in1k", "good.py", "wrong.py", ...CELLS];
  const ended = await Promise.all([
    world.run([...args, "--redis", world.redis.url]),
    world.run([...args, "--backend", "cpu", "--data", "local", "--out", "local-report"]),
  ]);
  expect(ended.map(({ exitCode }) => exitCode)).toEqual([1, 1]);

  const remote = Object.values(await completeRun(world));
  const local = Object.values(await completeRun(world, "local"));
  const verdicts = ({ blame, cells }) => ({
    blamed: blame?.op,
    cells: cells.map(({ status, reason, error, limit }) => ({ status, reason, error, limit })),
  });
  expect(remote.map(({ status }) => status)).toEqual(["pass", "pass", "fail"]);
  expect(remote.map(verdicts)).toEqual(local.map(verdicts));
  expect(new Set(remote.map(({ attempts }) => attempts[0].worker))).toEqual(
    new Set(["alice", "bob"]),
  );

  const artifacts = remote.flatMap((result) => result.artifacts);
  expect(artifacts).not.toEqual([]);
  await reading(world.path(".tpucheck"), (store) => {
    expect(artifacts.filter(({ sha256 }) => !store.artifacts.has(sha256))).toEqual([]);
  });
});

test("a runner that is killed from outside costs no cell its verdict", {
  timeout: TIMEOUT_MS,
}, async () => {
  const pidFile = world.path("runner.pid");
  const waitOnce = `note = pathlib.Path(${JSON.stringify(pidFile)})
if not note.exists():
    note.write_text(str(os.getpid()))
    time.sleep(600)`;
  world.write("waits.py", model(waitOnce));
  const run = world.start([
    "run",
    "waits.py",
    ...CELLS,
    "--redis",
    world.redis.url,
    "--no-performance",
    "--no-probes",
    "--tpu-targets",
    "none",
  ]);
  const pid = await until(
    () => existsSync(pidFile) && Number(readFileSync(pidFile, "utf8")),
    TIMEOUT_MS,
  );
  process.kill(pid, "SIGKILL");

  expect((await run.ended).exitCode).toBe(0);
  const { cells } = (await completeRun(world))["waits.py"];
  expect(cells.map(({ status }) => status)).toEqual(["pass", "pass"]);
});

test("asking for a TPU that is not there is exit 3, and labels nothing tpu", {
  timeout: TIMEOUT_MS,
}, async ({ skip }) => {
  skip(existsSync("/dev/accel0") || existsSync("/dev/vfio/0"), "this machine may have a TPU");
  const place = ["--data", "no-tpu", "--out", "no-tpu-report"];
  const { exitCode, stderr, coverage } = await world.run([
    "check",
    "good.py",
    "--backend",
    "tpu",
    ...place,
  ]);
  expect([exitCode, coverage]).toEqual([3, undefined]);
  expect(stderr).toMatch(/^tpucheck: .*TPU/m);
  expect(await reading(world.path("no-tpu"), (store) => store.listRuns())).toEqual([]);
});
