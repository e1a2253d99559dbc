import { spawn } from "node:child_process";
import { once } from "node:events";
import {
  existsSync,
  mkdirSync,
  readFileSync,
  readlinkSync,
  symlinkSync,
  utimesSync,
} from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { evictDownTo } from "../../../src/sources/hub/eviction.js";
import { PACKAGE_ROOT } from "../../../src/toolchain/paths.js";
import {
  CONFIG,
  fetchModel,
  filesIn,
  hold,
  PLAIN_MODEL,
  settingsWith,
  specOf,
  test,
  writeFiles,
} from "../../support/hub-world.js";
import { safetensors } from "../../support/mock-hub.js";

const ROOM_FOR_TWO = { hubCacheBytes: 9000 };
const NO_ROOM = { hubCacheBytes: 1 };
const isCached = ({ location }) => existsSync(join(location, "model.safetensors"));

test("evicts the model that was used least recently, and leaves nothing of it", async ({
  hub,
  dir,
}) => {
  for (const name of ["a", "b", "c"]) hub.add(`acme/${name}`, PLAIN_MODEL);
  const a = await fetchModel("acme/a", ROOM_FOR_TWO);
  const b = await fetchModel("acme/b", ROOM_FOR_TWO);
  // File times are too coarse to order such quick fetches.
  utimesSync(join(dir, "hub/models--acme--a/.tpucheck/fetched"), 1, 1);
  utimesSync(join(dir, "hub/models--acme--b/.tpucheck/fetched"), 2, 2);
  await fetchModel("acme/a", ROOM_FOR_TWO);

  const c = await hold("acme/c", ROOM_FOR_TWO);

  expect([a, b, c].map(isCached)).toEqual([true, false, true]);
  expect(existsSync(join(dir, "hub/models--acme--b"))).toBe(false);
  await c.release();
});

test("spares a model until its last user releases it", async ({ hub }) => {
  hub.add("acme/a", PLAIN_MODEL);
  const first = await hold("acme/a", NO_ROOM);
  const second = await hold("acme/a", NO_ROOM);

  await first.release();
  expect(isCached(first)).toBe(true);
  await second.release();
  expect(isCached(first)).toBe(false);
});

test("spares what another client fetched, even where we used it", async ({ hub, dir }) => {
  const commit = hub.add("acme/a", PLAIN_MODEL);
  const theirs = {
    "models--acme--a/refs/main": commit,
    [`models--acme--a/snapshots/${commit}/model.safetensors`]: PLAIN_MODEL["model.safetensors"],
    "models--other--b/blobs/1234": "theirs",
  };
  writeFiles(join(dir, "hub"), theirs);

  await fetchModel("acme/a", NO_ROOM);

  expect(hub.filesRequested()).toEqual(["config.json"]);
  expect(filesIn(join(dir, "hub"))).toEqual(Object.keys(theirs));
});

test("spares a blob of ours that another client has linked to", async ({ hub, dir }) => {
  hub.add("acme/a", PLAIN_MODEL);
  const ours = await fetchModel("acme/a");
  const location = join(ours.location, "..", "b".repeat(40));
  mkdirSync(location);
  symlinkSync(
    readlinkSync(join(ours.location, "model.safetensors")),
    join(location, "model.safetensors"),
  );

  await evictDownTo(join(dir, "hub"), 0);

  expect([ours, { location }].map(isCached)).toEqual([false, true]);
});

test("several processes fetch one model at once, and hold it until they die", async ({
  hub,
  dir,
}) => {
  const weights = safetensors(500_000);
  hub.add("acme/a", { "config.json": CONFIG, "model.safetensors": weights });
  const waiting = [];
  // Hold every download half way, so that all three are certain to overlap.
  hub.intercept = ({ url, range }, response) => {
    if (!url.pathname.endsWith(".safetensors") || range) return false;
    response.write(weights.subarray(0, 1_000_000));
    if (waiting.push(response) === 3)
      for (const each of waiting) each.end(weights.subarray(1_000_000));
    return true;
  };
  const contents = `
    const { materialize } = await import("${PACKAGE_ROOT}/dist/sources/hub/materialize.js");
    const context = { signal: new AbortController().signal, onProgress() {} };
    const model = await materialize(...JSON.parse(process.argv[1]), context);
    process.on("message", () => {}).send(model.location);`;
  const job = JSON.stringify([specOf("acme/a"), settingsWith(NO_ROOM)]);
  const children = [1, 2, 3].map(() =>
    spawn(process.execPath, ["--input-type=module", "-e", contents, job], {
      stdio: ["ignore", "inherit", "inherit", "ipc"],
    }),
  );
  const killAll = () => children.filter((child) => child.kill("SIGKILL"));
  onTestFinished(() => void killAll());

  const [[location]] = await Promise.all(children.map((child) => once(child, "message")));
  await evictDownTo(join(dir, "hub"), 0);
  expect(readFileSync(join(location, "model.safetensors")).equals(weights)).toBe(true);

  await Promise.all(killAll().map((child) => once(child, "exit")));
  await evictDownTo(join(dir, "hub"), 0);
  expect(filesIn(join(dir, "hub"))).toEqual([]);
});
