import { expect, test } from "vitest";
import { loadBaseline, requireComparable, snapshotOfRun } from "../../../src/compare/baseline.js";
import { UsageError } from "../../../src/protocol/errors.js";
import {
  HOSTILE,
  mismatchedModel,
  SETTINGS,
  sampleModel,
  saveRun,
} from "../../support/sample-runs.js";
import { temporaryStore } from "../../support/temporary-store.js";

async function published() {
  const made = temporaryStore();
  saveRun(made.store, [sampleModel("a/é😀"), mismatchedModel("b/bad", { message: HOSTILE })], {
    unfinished: ["c/late"],
  });
  return { ...made, ...(await made.publish()) };
}

test("a published report and its stored run are the same baseline, however the file is saved", async () => {
  const { home, store, coverage } = await published();
  const pretty = JSON.stringify(coverage, null, 2).replaceAll("\n", "\r\n");
  const { models, ...rest } = coverage;
  home.write("bom.json", `\ufeff${pretty}`);
  home.write("utf16.json", Buffer.from(`\ufeff${pretty}`, "utf16le"));
  home.write("reordered.json", JSON.stringify({ models, later: 1, ...rest }));
  for (const name of [
    "out/coverage/coverage.json",
    "out",
    "bom.json",
    "utf16.json",
    "reordered.json",
  ]) {
    expect(await loadBaseline(home.path(name), store)).toEqual(snapshotOfRun(store, "run-1"));
  }
});

test("a bad baseline gets one line that names the cause", async () => {
  const { home, store, coverage, text } = await published();
  const changed = (change: object) => JSON.stringify({ ...coverage, ...change });
  const [first] = coverage.models;
  const cases: [string, RegExp][] = [
    ["", /is empty/],
    ["<html>Sign in</html>", /not valid JSON/],
    [text("coverage/coverage.json").slice(0, 9000), /ends too soon/],
    [`${changed({})}\n${changed({})}`, /not valid JSON/],
    ["[]", /formatVersion must be 1/],
    [changed({ formatVersion: 2, models: [{}] }), /newer format version 2.*upgrade/],
    [text("performance/performance.json"), /it is a performance report/],
    [changed({ models: [first, { ...first, status: "fine" }] }), /models\[1\]\.status/],
    [changed({ models: [first, first] }), /twice/],
    [changed({ models: undefined }), /lists no models/],
    [changed({ run: { id: "x", backend: "gpu" } }), /run\.backend/],
  ];
  for (const [content, message] of cases) {
    home.write("bad.json", content);
    const error = await loadBaseline(home.path("bad.json"), store).catch((caught) => caught);
    expect(error).toBeInstanceOf(UsageError);
    expect(error.message).toMatch(message);
    expect(error.message).toMatch(/^.*bad\.json.*$/);
  }
  await expect(loadBaseline("absent.json", store)).rejects.toThrow(/absent\.json does not exist/);
  await expect(loadBaseline("run-9", store)).rejects.toThrow(/no run "run-9"/);
});

test("a baseline from another backend or other inputs is refused before any work", async () => {
  const baseline = await loadBaseline("latest", (await published()).store);
  requireComparable(baseline, SETTINGS);
  expect(() => requireComparable(baseline, { ...SETTINGS, backend: "tpu" })).toThrow(
    /different backends \(cpu and tpu\)/,
  );
  expect(() => requireComparable(baseline, { ...SETTINGS, inputs: { seed: 3 } })).toThrow(/seed 3/);
});
