import { symlinkSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { UsageError } from "../../../src/protocol/errors.js";
import { DEFAULT_SETTINGS, JobSettings } from "../../../src/protocol/job.js";
import { fingerprint, incompatibility } from "../../../src/queue/compatibility.js";
import { Store } from "../../../src/store/store.js";
import { mergeRuns } from "../../../src/sweep/merge.js";
import { settingsOf } from "../../../src/sweep/plan.js";
import { Progress } from "../../../src/sweep/progress.js";
import { verifiedResult } from "../../../src/sweep/verify.js";
import { admitJob } from "../../../src/sweep/worker-policy.js";
import { project } from "../../support/cli.js";
import {
  CONDITIONS,
  mismatchedModel,
  SETTINGS,
  sampleModel,
  saveRun,
} from "../../support/sample-runs.js";

function jobOf(source = { kind: "hub", repo: "a/b" }, settings = {}) {
  const model = { id: "a/b", key: "a/b", source };
  return { version: 1, runId: "run", subject: model, settings: { ...SETTINGS, ...settings } };
}

describe("a result", () => {
  const good = sampleModel("a/b");
  const [first, ...rest] = good.cells;

  test("that matches its plan is kept as it is", () => {
    expect(verifiedResult(jobOf(), good)).toEqual(good);
  });

  test.for([
    ["is missing", { ...good, cells: rest }],
    ["appears twice", { ...good, cells: [first, first, ...rest] }],
    ["was not planned", { ...good, cells: [{ ...first, workload: "train" }, ...good.cells] }],
    ["says pass, its cells fail", { ...mismatchedModel("a/b"), status: "pass" }],
    ["is for c/d", sampleModel("c/d")],
    ["cells.0.error", { ...good, cells: [{ ...first, error: Number.NaN }, ...rest] }],
    ["expected object", null],
  ])("becomes an error that says: %s", ([flaw, candidate]) => {
    const result = verifiedResult(jobOf(), candidate);
    expect(result).toMatchObject({ status: "error", message: expect.stringContaining(flaw) });
    expect(result.cells.map(({ status }) => status)).toEqual(Array(15).fill("error"));
  });
});

describe("a worker", () => {
  test("runs remote code and pickles only when both it and the job say so", () => {
    const both = { allowRemoteCode: true, allowPickle: true };
    const neither = { allowRemoteCode: false, allowPickle: false };
    expect(admitJob(jobOf(undefined, both), {}).settings).toMatchObject(neither);
    expect(admitJob(jobOf(), both).settings).toMatchObject(neither);
    expect(admitJob(jobOf(undefined, both), both).settings).toMatchObject(both);
  });

  test("opens no file outside the folder that it was given", () => {
    const world = project({ "models/m.py": "", "models-private/m.py": "" });
    symlinkSync(world.path("models-private/m.py"), world.path("models/link.py"));
    const policy = { allowLocalFiles: world.path("models") };
    const script = (name) => jobOf({ kind: "script", path: `${world.dir}/${name}` });
    expect(admitJob(script("models/m.py"), policy)).toEqual(script("models/m.py"));
    for (const job of [
      script("models-private/m.py"),
      script("models/../models-private/m.py"),
      script("models/link.py"),
      jobOf(undefined, { inputs: { seed: 0, file: { path: world.path("models-private/m.py") } } }),
      jobOf({ kind: "hub", repo: world.path("models") }),
      jobOf({ kind: "hub", repo: "a/b", requested: { repo: "a/b", revision: "../../x" } }),
      jobOf({ kind: "arch", type: "../bert" }),
    ]) {
      expect(() => admitJob(job, policy)).toThrow(UsageError);
    }
  });

  test("may differ from its run in its host, but not in a package's content or a setting", () => {
    const moved = { ...CONDITIONS, machine: { ...CONDITIONS.machine, cores: 96 } };
    expect(fingerprint(moved)).toBe(fingerprint(CONDITIONS));
    const torch = { version: "2.14.1", sha256: "f".repeat(64) };
    const rebuilt = { ...CONDITIONS, packages: { ...CONDITIONS.packages, torch } };
    expect(fingerprint(rebuilt)).not.toBe(fingerprint(CONDITIONS));
    const flagged = { ...CONDITIONS, environment: { XLA_FLAGS: "--x" } };
    expect(incompatibility(CONDITIONS, flagged)).toBe("XLA_FLAGS is --x, not absent");
  });
});

test("every job setting can be set by an option", async () => {
  expect(await settingsOf({})).toEqual(DEFAULT_SETTINGS);
  const inputs = project({ "in.json": '["A text."]' }).path("in.json");
  const flags = {
    allowRemoteCode: true,
    allowPickle: true,
    syntheticFallback: true,
    slice: true,
    profile: true,
  };
  const settings = await settingsOf({
    ...flags,
    modes: ["fuse", "strict", "fuse"],
    precisions: ["high"],
    workloads: ["train"],
    dtypes: ["autocast", "float32"],
    steps: 2,
    attention: "math",
    tpuTargets: [],
    seed: 3,
    batch: 4,
    length: 5,
    inputs,
    timeout: 6,
    errorBudget: 0.5,
    rerun: true,
    maxModelSize: "1.5GB",
    hubCacheSize: "2 kib",
  });
  expect(settings).toEqual({
    ...flags,
    modes: ["strict", "fuse"],
    precisions: ["high"],
    workloads: ["train"],
    dtypes: ["float32", "autocast"],
    steps: 2,
    attention: "math",
    tpuTargets: [],
    inputs: {
      seed: 3,
      batch: 4,
      length: 5,
      file: { path: inputs, sha256: expect.stringMatching(/^ae3177e1/) },
    },
    timeoutSeconds: 6,
    errorBudget: 0.5,
    performance: true,
    fresh: false,
    reuseResults: false,
    maxModelBytes: 1.5e9,
    hubCacheBytes: 2048,
  });
  expect(["backend", ...Object.keys(settings)].sort()).toEqual(
    Object.keys(JobSettings.shape).sort(),
  );
});

test("the estimate counts cells under way, and not models that cost nothing", () => {
  let now = 0;
  const progress = new Progress(
    { plannedModels: 10 },
    { pass: 0, fail: 0, error: 0, skip: 0 },
    10,
    () => now,
  );
  progress.finished({ key: "a", status: "pass", reused: true });
  progress.finished({ key: "b", status: "skip", reused: false });
  now = 30_000;
  expect(progress.snapshot().secondsLeft).toBeUndefined();
  progress.started("c", "c", "worker");
  progress.advanced("c", { stage: "execute", detail: "", cellsDone: 5 });
  expect(progress.snapshot()).toMatchObject({ done: 2, secondsLeft: 504 });
});

test("the estimate never runs out while there are timings to take", () => {
  let now = 100_000;
  const run = { plannedModels: 1, settings: { performance: true } };
  const progress = new Progress(run, { pass: 0, fail: 0, error: 0, skip: 0 }, 10, () => now);
  const result = { key: "a", status: "pass", reused: false } as const;
  now += 100_000;
  progress.judged(result);
  expect(progress.snapshot()).toMatchObject({ done: 0, judged: 1, secondsLeft: 80 });
  progress.started("a", "a", "worker");
  progress.advanced("a", { stage: "execute", detail: "", cellsDone: 10, timed: 0.8 });
  now += 228_000;
  expect(progress.snapshot().secondsLeft).toBeCloseTo(32, -1);
  progress.finished(result);
  expect(progress.snapshot()).toMatchObject({ done: 1, judged: 0, secondsLeft: undefined });
});

test("the estimate grows with the step of a last model that is far slower than the rest", () => {
  let now = 0;
  const counts = { pass: 0, fail: 0, error: 0, skip: 0 };
  const progress = new Progress({ plannedModels: 31 }, counts, 3, () => now);
  for (let index = 0; index < 30; index++)
    progress.finished({ key: `quick${index}`, status: "pass", reused: false });
  now = 900_000;
  progress.started("slow", "slow", "worker");
  progress.advanced("slow", { stage: "reference", detail: "forward", cellsDone: 0 });
  expect(progress.snapshot().secondsLeft).toBe(30);
  now += 300_000;
  progress.advanced("slow", { stage: "reference", detail: "train", cellsDone: 0 });
  expect(progress.snapshot().secondsLeft).toBe(300);
  progress.advanced("slow", { stage: "execute", detail: "", cellsDone: 0 });
  expect(progress.snapshot().secondsLeft).toBe(40);
});

test("with the sizes of an earlier run, slow models count before their turn", () => {
  const seconds = [...Array(30).fill(10), 300, 600];
  const mean = 1200 / seconds.length;
  const sizes = new Map(seconds.map((each, at) => [`${at}`, each / mean]));
  let now = 0;
  const counts = { pass: 0, fail: 0, error: 0, skip: 0 };
  const progress = new Progress({ plannedModels: seconds.length }, counts, 3, () => now, sizes);
  for (const [at, each] of seconds.slice(0, -1).entries()) {
    now += each * 1000;
    progress.finished({ key: `${at}`, status: "pass", reused: false });
    expect(progress.snapshot().secondsLeft).toBeCloseTo(1200 - now / 1000, -1);
  }
});

test("in a first run, a model that was slow to judge counts as slow to time", () => {
  const seconds = { small: 20, middling: 60, large: 320 };
  let now = 0;
  const run = { plannedModels: 3, settings: { performance: true } };
  const progress = new Progress(run, { pass: 0, fail: 0, error: 0, skip: 0 }, 3, () => now);
  const passed = (key) => ({ key, status: "pass", reused: false, performance: {} });
  for (const [key, each] of Object.entries(seconds)) {
    progress.started(key, key, "worker");
    now += each * 1000;
    progress.stopped(key);
    progress.judged(passed(key));
  }
  for (const [key, each] of Object.entries(seconds)) {
    progress.started(key, key, "worker");
    expect(progress.snapshot().secondsLeft).toBeCloseTo(720 - now / 1000, -1);
    now += each * 800;
    progress.finished(passed(key));
  }
});

describe("merging", () => {
  function shards(second = {}) {
    const world = project();
    const parts = [{ shard: "1/2" }, { shard: "2/2", id: "other", ...second }].map(
      (options, index) => {
        const store = Store.open(world.path(`shard-${index}`));
        saveRun(store, [sampleModel(`m/${index}`)], options);
        store.close();
        return store.dataDir;
      },
    );
    return () => mergeRuns(parts, world.path("merged"), () => {});
  }

  test("twice gives the same run", async () => {
    const merge = shards();
    const run = await merge();
    expect(run).toMatchObject({ state: "complete", plannedModels: 2 });
    expect(await merge()).toEqual(run);
  });

  test("an unfinished shard gives a partial run", async () => {
    expect(await shards({ unfinished: ["m/late"] })()).toMatchObject({
      state: "partial",
      plannedModels: 3,
    });
  });

  test.for([
    [/setting modes/, { settings: { ...SETTINGS, modes: ["fuse"] } }],
    [/device is v6e/, { conditions: { ...CONDITIONS, deviceKind: "v6e" } }],
    [/different selections/, { selection: "suite other, shard 2/2" }],
    [/different ways/, { shard: "2/3" }],
    [/shard 2\/2 is missing/, { shard: "1/2" }],
  ])("is refused with %s", async ([message, second]) => {
    await expect(shards(second)()).rejects.toThrow(message);
  });
});
