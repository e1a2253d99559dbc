import { expect, vi } from "vitest";
import { Downloads } from "../../../src/sources/hub/downloads.js";
import {
  PLAIN_MODEL,
  problem,
  QUIET,
  settingsWith,
  specOf,
  test,
} from "../../support/hub-world.js";

const jobOf = (repo) => ({
  version: 1,
  runId: "run",
  subject: specOf(repo),
  settings: settingsWith(),
});
const asksForWeights = ({ url }) => url.pathname.endsWith("/model.safetensors");

test("a download starts before its job, which then fetches nothing twice", async ({ hub }) => {
  const commit = hub.add("acme/m", PLAIN_MODEL);
  const downloads = new Downloads();
  downloads.startEarly(jobOf("acme/m"));
  await vi.waitUntil(() => hub.requests.some(asksForWeights), 10_000);

  const model = await downloads.take(jobOf("acme/m"), QUIET);
  await model.release();

  expect(model.revision).toBe(commit);
  const asked = hub.requests.map(({ url }) => url.href).filter((url) => url.includes("/api/"));
  expect(asked).toEqual([...new Set(asked)]);
});

test("an early failure reaches its job, and a retry starts anew", async ({ hub }) => {
  const downloads = new Downloads();
  downloads.startEarly(jobOf("acme/m"));
  await expect(downloads.take(jobOf("acme/m"), QUIET)).rejects.toMatchObject(
    problem("skip", "not-found", /does not serve it/),
  );

  const commit = hub.add("acme/m", PLAIN_MODEL);
  const model = await downloads.take(jobOf("acme/m"), QUIET);
  await model.release();
  expect(model.revision).toBe(commit);
});

test("a stalled download ends with its job, or with the checker", async ({ hub }) => {
  const downloads = new Downloads();
  hub.intercept = asksForWeights;
  for (const repo of ["acme/taken", "acme/left"]) {
    hub.add(repo, PLAIN_MODEL);
    downloads.startEarly(jobOf(repo));
  }
  await vi.waitUntil(() => hub.requests.filter(asksForWeights).length === 2, 10_000);

  const stop = new AbortController();
  const taken = downloads.take(jobOf("acme/taken"), { ...QUIET, signal: stop.signal });
  stop.abort(new Error("cancelled"));

  await expect(taken).rejects.toThrow("cancelled");
  await expect(downloads.close()).resolves.toBeUndefined();
});
