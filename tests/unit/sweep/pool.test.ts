import { expect, onTestFinished, test } from "vitest";
import { gateResults } from "../../../src/compare/further-gates.js";
import { plannedResults } from "../../../src/compare/views.js";
import { DEFAULT_SETTINGS } from "../../../src/protocol/job.js";
import { environmentError } from "../../../src/queue/attempt.js";
import { Pool } from "../../../src/queue/pool.js";
import { Store } from "../../../src/store/store.js";
import { coordinate, createRun } from "../../../src/sweep/coordinator.js";
import { earlierSizes } from "../../../src/sweep/sizes.js";
import { project, until } from "../../support/cli.js";
import { completeRun, startScripted } from "../../support/fleet.js";
import { CONDITIONS, sampleModel } from "../../support/sample-runs.js";
import { checkerLog, scriptedChecker } from "../../support/scripted-checker.js";

function plan(...names: string[]) {
  const world = project();
  const store = Store.open(world.path(".tpucheck"));
  onTestFinished(() => store.close());
  const models = names.map((id) => ({
    id,
    key: id,
    source: { kind: "script", path: id } as const,
  }));
  const request = { models, settings: DEFAULT_SETTINGS, selection: "test", probesPlanned: true };
  const { id } = createRun(store, request, CONDITIONS);
  const go = ({ signal = new AbortController().signal, known = [], ...script } = {}) => {
    const queue = new Pool(async () => scriptedChecker({ folder: world.dir, ...script }), 1);
    return coordinate(id, { store, queue, known, signal });
  };
  const starts = () =>
    checkerLog(world.dir)
      .filter((line) => line.startsWith("start"))
      .map((line) => line.split(" ")[1]);
  return { world, store, id, go, starts };
}

const outcomes = (result) => result.attempts.map(({ outcome }) => outcome);

test("every model gets one result, whatever the checker does with it", async () => {
  const { world, go } = plan("pass", "fail", "flaky", "offline", "throws", "short", "artifact");
  const known = [{ model: "fail", reason: "as expected" }];
  const { run, interruption } = await go({ concurrency: 3, known });
  expect([interruption, run.probes.length]).toEqual([undefined, 29]);

  const results = await completeRun(world);
  const statuses = Object.values(results).map(({ status }) => status);
  expect(statuses).toEqual(["pass", "fail", "pass", "error", "error", "error", "pass"]);
  expect(outcomes(results.fail)).toEqual(["finished"]);
  expect(results.fail.cells[0].knownFailure).toBe("as expected");
  expect(outcomes(results.flaky)).toEqual(["retried", "retried", "finished"]);
  expect(results.offline.attempts[0].message).toBe("The network is down.");
  expect(results.throws.message).toContain("a bug in the checker");
});

test.each([
  ["its verdict", 600_000, "pass-first", ["start", "end", "start"]],
  ["its time is up", 1, "hold-first", ["start", "start", "end"]],
])("the first model runs alone until %s", async (_until, headStartMs, first, expected) => {
  const { world, store, id } = plan(first, "pass-second");
  const events = [];
  const scripted = scriptedChecker({ folder: world.dir, concurrency: 2 });
  const run = async (job, context) => {
    events.push("start");
    if (job.subject.key === "pass-second") world.write("release", "");
    return scripted.run(job, context).finally(() => events.push("end"));
  };
  const queue = new Pool(async () => ({ ...scripted, headStartMs, run }));
  await coordinate(id, { store, queue, known: [], signal: new AbortController().signal });
  expect(events.slice(0, 3)).toEqual(expected);
});

test("the checker hears of each waiting model one turn before it starts", async () => {
  const { world, store, id } = plan("pass-1", "pass-2", "pass-3", "pass-4");
  const events = new Set();
  const scripted = scriptedChecker({ folder: world.dir, concurrency: 2 });
  const checker = {
    ...scripted,
    expect: ({ subject }) => events.add(`expect ${subject.key}`),
    run: (job, context) => {
      events.add(job.subject.key);
      return scripted.run(job, context);
    },
  };
  const { signal } = new AbortController();
  await coordinate(id, { store, queue: new Pool(async () => checker), known: [], signal });
  expect([...events].filter((event) => !event.includes("probe:")).join(", ")).toBe(
    "expect pass-3, pass-1, pass-2, expect pass-4, pass-3, pass-4",
  );
});

test("a probe is retried, resumed and gated like any subject, and counts as no model", async () => {
  const { world, store, id } = plan("pass");
  const scripted = scriptedChecker({ folder: world.dir });
  const stop = new AbortController();
  const faults = ["views"];
  const run = async (job, context) => {
    if (job.subject.id === "autocast") stop.abort();
    if (job.subject.id !== faults[0]) return scripted.run(job, context);
    return environmentError(job, `No room for ${faults.pop()}.`);
  };
  const queue = new Pool(async () => ({ ...scripted, run }), 1);
  const go = (signal) => coordinate(id, { store, queue, known: [], signal });
  const gate = () => gateResults("probe", [...plannedResults(store, store.getRun(id), "probe")]);

  expect((await go(stop.signal)).run.state).toBe("complete");
  expect(outcomes(store.result(id, "probe:views"))).toEqual(["retried", "finished"]);
  expect(gate().lines.at(-1)).toBe("Could not judge 21 of 29 probes.");
  await go(new AbortController().signal);
  expect(gate()).toEqual({ exitCode: 0, lines: ["Passed: 29 probes."] });
  expect(store.counts(id)).toEqual({ pass: 1, fail: 0, error: 0, skip: 0 });
});

test("results are stored as they end, and an aborted run resumes without repeating them", async () => {
  const { world, store, id, go, starts } = plan("pass-1", "hold-1", "hold-2", "pass-2");
  const stop = new AbortController();
  const first = go({ concurrency: 2, signal: stop.signal });
  await until(() => starts().includes("hold-2"));
  expect(store.summaries(id).map(({ key }) => key)).toEqual(["pass-1"]);
  stop.abort();
  expect((await first).run.state).toBe("partial");
  expect(starts()).not.toContain("pass-2");

  world.write("release", "");
  const other = await go({ torch: "2.15.0" });
  expect(other.interruption.message).toMatch(/cannot continue .*torch is 2.15.0, not 2.14.1/);
  await go();
  expect(outcomes((await completeRun(world))["hold-1"])).toEqual(["handed-back", "finished"]);
  expect(starts().filter((name) => name === "pass-1")).toHaveLength(1);
});

test("a model that takes the whole process down three times is given up", async () => {
  const { world, starts } = plan("pass-1", "killer", "pass-2");
  const codes = [];
  while (codes.length < 4) codes.push((await startScripted(world).ended).exitCode);
  expect(codes).toEqual([null, null, null, 0]);
  const { killer } = await completeRun(world);
  expect([killer.reason, ...outcomes(killer)]).toEqual(["lost", "lost", "lost", "lost"]);
  expect(starts()).toEqual(["pass-1", "killer", "killer", "killer", "pass-2"]);
});

test("a store that cannot keep an artifact stops the run, and blames no model", async () => {
  const { world, store, id, go } = plan("hold", "artifact");
  world.write(".tpucheck/artifacts", "a file in the folder's place");
  const { run, interruption } = await go({ concurrency: 2 });
  expect(run.state).toBe("partial");
  expect(interruption.message).toMatch(/^Cannot keep an artifact/);
  expect(store.summaries(id)).toEqual([]);
});

function timedPlan(count: number, onTiming = () => {}) {
  const { world, store, id } = plan(...Array.from({ length: count }, (_, at) => `pass-${at}`));
  const events: string[] = [];
  const scripted = scriptedChecker({ folder: world.dir, concurrency: 2 });
  const checker = {
    ...scripted,
    run: async (job, context) => {
      const verdict = await scripted.run(job, context);
      if (job.subject.source.kind === "probe") return verdict;
      await context.beforeTimings(verdict);
      events.push("t");
      onTiming();
      return { ...verdict, performance: { shape: "", dtype: "float32", cells: [] } };
    },
  };
  const queue = new Pool(async () => checker);
  const onVerdict = () => events.push("v");
  const go = (signal = new AbortController().signal) =>
    coordinate(id, { store, queue, known: [], signal, onVerdict });
  return { go, events, results: () => [...store.results(id)] };
}

test("every verdict comes before any timing, and a long sweep is timed in rounds", async () => {
  const { go, events, results } = timedPlan(20);
  await go();
  expect(events.join("")).toMatch(/^(v{16}t{16}v{4}t{4}|v{17}t{17}v{3}t{3})$/);
  expect(results().filter(({ performance }) => performance)).toHaveLength(20);
  expect(results().flatMap(outcomes)).toEqual(Array(20).fill("finished"));
});

test("a run that is stopped among its timings keeps every verdict, and can be resumed", async () => {
  const stop = new AbortController();
  const { go, events, results } = timedPlan(3, () => stop.abort(new Error("Ctrl-C")));
  expect(await go(stop.signal)).toMatchObject({ run: { state: "partial" } });
  expect(events.join("")).toBe("vvvt");
  expect(results().map(({ status }) => status)).toEqual(["pass", "pass", "pass"]);

  expect(await go()).toMatchObject({ run: { state: "complete" } });
  expect(results().filter(({ performance }) => performance)).toHaveLength(3);
});

test("sizes come from the last run of the same cells in which each model took work", () => {
  const { store, id } = plan("a", "b", "new");
  const models = store.plan(id);
  const night = (results, changed = {}) => {
    const settings = { ...DEFAULT_SETTINGS, ...changed };
    const run = createRun(store, { models, settings, selection: "test" }, CONDITIONS);
    for (const { key, ...result } of results)
      store.saveResult(run.id, { ...sampleModel(key), reused: false, ...result });
  };
  night([
    { key: "a", durationMs: 5000 },
    { key: "b", durationMs: 3000 },
  ]);
  night([
    { key: "a", durationMs: 1000 },
    { key: "b", durationMs: 7, reused: true },
  ]);
  night([{ key: "new", durationMs: 90 }], { modes: ["strict"] });
  const pending = new Map(models.map((model) => [model.key, model]));
  const sizes = earlierSizes(store, store.resolveRun(id), pending);
  expect(Object.fromEntries(sizes)).toEqual({ a: 0.5, b: 1.5 });
});
