import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { realChecker } from "../support/checker.js";
import { Project } from "../support/cli.js";
import { expertsCheckpoint } from "../support/experts-checkpoint.js";
import { bytesOf, MockHub } from "../support/mock-hub.js";

const files = expertsCheckpoint();
const home = new Project();
let hub: MockHub;

beforeAll(async () => {
  hub = await MockHub.start();
  hub.add("team/experts", files, { downloads: 7 });
});
afterAll(() => Promise.all([hub.close(), home.remove()]));

function check() {
  const cell = ["--modes", "strict", "--precisions", "highest", "--max-model-size", "1.7MB"];
  const variables = { HF_ENDPOINT: hub.url, HF_HUB_CACHE: home.path("hub"), HF_TOKEN: undefined };
  return home.run(["check", "team/experts", ...cell, "--slice"], variables);
}

function bytesFetched() {
  const sizes = hub.requests.map(({ url, range }) => {
    const [start, end] = range?.match(/\d+/g)?.map(Number) ?? [];
    return range ? end + 1 - start : bytesOf(files[url.pathname.split("/").at(-1)] ?? "").length;
  });
  return sizes.reduce((a, b) => a + b);
}

test("a sharded mixture of experts passes as a slice, on a small part of its bytes", async () => {
  const { exitCode, stdout, stderr, coverage } = await check();
  expect(exitCode, stderr + stdout).toBe(0);
  const [model] = coverage.models;
  expect(model).toMatchObject({ status: "pass", weights: "sliced" });
  expect(model.slice).toEqual({
    layers: [{ stack: "model.layers", kept: [0, 1, 2, 3, 6], of: 40 }],
  });
  expect(model.info).toMatchObject({ missingWeights: [], unusedWeights: [] });
  expect(4 * model.info.parameters).toBeLessThan(1.7e6);
  expect(bytesFetched()).toBeLessThan(Buffer.concat(Object.values(files).map(bytesOf)).length / 4);

  const whole = { pass: 0, skip: 1 };
  expect(coverage.totals).toMatchObject({
    ...{ sliced: { pass: 1 }, trained: { pass: 0 }, downloads: { pass: 0, skip: 7 } },
    ...{ models: whole, architectures: whole },
  });
  expect(JSON.parse((await home.run(["runs", "--json"])).stdout)[0].counts).toMatchObject(whole);
  expect(stdout).toContain("SLICED team/experts: layers 0-3, 6 of 40 in model.layers");
  for (const name of ["junit.xml", "coverage.csv", "summary.md"])
    expect(readFileSync(home.path(`tpucheck-report/coverage/${name}`), "utf8")).toMatch(/slice/i);

  expect((await check()).coverage.models[0]).toMatchObject({
    ...{ reused: true, weights: "sliced", slice: model.slice },
  });
});

describe("a folder", () => {
  const { folder, validateNamed } = realChecker();
  for (const [name, content] of Object.entries(files))
    folder.write(`big/${name}`, bytesOf(content));
  const within = (maxModelBytes: number, more = {}) =>
    validateNamed(folder.path("big"), {
      slice: true,
      maxModelBytes,
      precisions: ["high"],
      ...more,
    });

  test("keeps its first experts and tokens, where one layer of each kind is too much", async () => {
    expect(await within(870_000, { workloads: ["forward", "train"] })).toMatchObject({
      status: "pass",
      slice: { layers: [{ kept: [0, 6] }], experts: { kept: 2, of: 8 }, tokens: { kept: 1000 } },
      info: { missingWeights: [], unusedWeights: [] },
    });
  });

  test("that cannot be sliced is skipped with the size that it would take, or else shrunk", async () => {
    expect(await within(500_000)).toMatchObject({
      reason: "too-large",
      message: expect.stringMatching(/smallest slice takes 0\.8\d MB/),
    });
    expect((await within(500_000, { slice: false })).message).toContain("--slice");
    expect((await within(500_000, { syntheticFallback: true })).weights).toBe("synthetic");
  });
});
