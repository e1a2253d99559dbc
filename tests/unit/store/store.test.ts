import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, utimesSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { EnvironmentError } from "../../../src/protocol/errors.js";
import { MIGRATIONS, openDatabase } from "../../../src/store/database.js";
import { isRunLocked, tryLockRun } from "../../../src/store/run-lock.js";
import { Store } from "../../../src/store/store.js";
import { project } from "../../support/cli.js";
import {
  createRun,
  HOSTILE,
  mismatchedModel,
  sampleModel,
  saveRun,
} from "../../support/sample-runs.js";

function open(folder = project().dir, options = {}) {
  const store = Store.open(folder, options);
  onTestFinished(() => store.close());
  return store;
}

test("the first result for a model stands, and an unplanned one is refused", () => {
  const store = open();
  const { id } = createRun(store, ["a/b"]);
  const first = mismatchedModel("a/b", { message: HOSTILE });
  expect(store.saveResult(id, first)).toBe(true);
  expect(store.saveResult(id, sampleModel("a/b"))).toBe(false);
  expect([...store.results(id)]).toEqual([first]);
  expect(() => store.saveResult(id, sampleModel("c/d"))).toThrow(EnvironmentError);
});

test("results come in plan order across pages, and a reader does not block the writer", () => {
  const store = open();
  const keys = Array.from({ length: 230 }, (_, index) => `m/${index}`);
  const { id } = createRun(store, keys, { unfinished: ["m/late"] });
  store.write(() => keys.toReversed().map((key) => store.saveResult(id, sampleModel(key))));
  const reader = open(store.dataDir, { readonly: true });
  expect(reader.pending(id).map(({ key }) => key)).toEqual(["m/late"]);
  const seen = [];
  for (const { key } of reader.results(id)) {
    if (seen.push(key) === 1) store.saveResult(id, sampleModel("m/late"));
  }
  expect(seen).toEqual(keys);
  expect(reader.counts(id).pass).toBe(231);
  expect(() => createRun(reader, [])).toThrow(/readonly/);
});

test("a run is found by id, unique prefix or `latest`", () => {
  const store = open();
  expect(() => store.resolveRun()).toThrow(/has no runs/);
  for (const id of ["abc", "abd", "xyz"]) createRun(store, [], { id });
  expect(["abc", "x", "latest"].map((name) => store.resolveRun(name).id)).toEqual([
    "abc",
    "xyz",
    "xyz",
  ]);
  expect(() => store.resolveRun("ab")).toThrow(/several runs/);
  for (const name of ["", "%", "q"]) expect(() => store.resolveRun(name)).toThrow(/has no run "/);
});

test("reading a store that does not exist creates nothing", () => {
  const folder = project().path("absent");
  expect(open(folder, { readonly: true }).listRuns()).toEqual([]);
  expect(existsSync(folder)).toBe(false);
});

test("a migration keeps the data, a failed one changes nothing, and a newer store is refused", () => {
  const store = open();
  saveRun(store, [sampleModel("a/b")]);
  const file = `${store.dataDir}/store.sqlite`;
  const step = "ALTER TABLE runs ADD COLUMN note TEXT";
  expect(() => openDatabase(file, false, [...MIGRATIONS, step, "nonsense"])).toThrow(/syntax/);
  expect(open(store.dataDir).listRuns()).toHaveLength(1);

  const newer = openDatabase(file, false, [...MIGRATIONS, step]);
  expect(newer.prepare("SELECT id, note FROM runs").all()).toEqual([{ id: "run-1", note: null }]);
  newer.close();
  expect(() => Store.open(store.dataDir)).toThrow(/schema version 3.*Upgrade tpucheck/);
});

test("a file that is no store is an environment error, and is left alone", () => {
  const world = project({ "store.sqlite": "not a database, but somebody's notes" });
  expect(() => Store.open(world.dir)).toThrow(EnvironmentError);
  expect(readFileSync(world.path("store.sqlite"), "utf8")).toContain("notes");
});

test("an artifact is named by its content, and is whole or absent", async () => {
  const world = project({ "graph.mlir": "module {}" });
  const { artifacts } = open(world.dir);
  const sha256 = createHash("sha256").update("module {}").digest("hex");
  const twice = [1, 2].map(() => artifacts.addFile(world.path("graph.mlir")));
  expect(await Promise.all(twice)).toEqual(Array(2).fill({ sha256, bytes: 9 }));
  expect(readFileSync(artifacts.path(sha256), "utf8")).toBe("module {}");
  await expect(artifacts.addFile(world.path("absent"))).rejects.toThrow(/ENOENT/);
  expect(readdirSync(world.path("artifacts/incoming"))).toEqual([]);
  expect(() => artifacts.path("../../store.sqlite")).toThrow(/not a SHA-256/);
});

test("pruning spares what a running, the newest or no run yet has just written", async () => {
  const store = open();
  const add = async (name) => {
    const saved = await store.artifacts.add([Buffer.from(name)]);
    if (name !== "fresh") utimesSync(store.artifacts.path(saved.sha256), 0, 0);
    return { kind: "log", name, ...saved } as const;
  };
  const all = await Promise.all(["old", "shared", "running", "fresh"].map(add));
  const [old, shared, running] = all;
  saveRun(store, [sampleModel("m", { artifacts: [old, shared] })]);
  saveRun(store, [sampleModel("m", { artifacts: [running] })], { state: "running" });
  saveRun(store, [sampleModel("m", { artifacts: [shared] })]);

  expect(await store.pruneArtifacts(new Date(Date.now() - 60_000))).toBe(1);
  const kept = all.filter(({ sha256 }) => store.artifacts.has(sha256));
  expect(kept.map(({ name }) => name)).toEqual(["shared", "running", "fresh"]);
});

test("a run has one coordinator at a time", () => {
  const { dir } = project();
  const lock = tryLockRun(dir, "run-1");
  expect([isRunLocked(dir, "run-1"), isRunLocked(dir, "run-2")]).toEqual([true, false]);
  expect(tryLockRun(dir, "run-1")).toBeUndefined();
  lock.release();
  expect(isRunLocked(dir, "run-1")).toBe(false);
});
