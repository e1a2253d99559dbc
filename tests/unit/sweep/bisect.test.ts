import fc from "fast-check";
import { expect, test } from "vitest";
import { searchBuilds } from "../../../src/sweep/bisect.js";

function search(count, firstBad, broken = []) {
  const builds = Array.from({ length: count }, (_, position) => String(position));
  return searchBuilds(builds, async (build) => {
    if (broken.includes(Number(build))) return { verdict: "passed-over", message: "" };
    return { verdict: Number(build) < firstBad ? "good" : "bad", message: "" };
  });
}

test.each([0, 1, 2, 3, 4, 5, 6, 7, 8])("of eight builds, the first %i are good", async (good) => {
  const { trials, ...found } = await search(8, good);
  expect(found).toEqual({
    lastGood: good > 0 ? String(good - 1) : null,
    firstBad: good < 8 ? String(good) : null,
    passedOver: [],
  });
  expect(trials.length).toBeLessThanOrEqual(4);
});

test("a build that cannot be judged is tried once, and named only if it may be the first", async () => {
  const position = fc.integer({ min: 0, max: 12 });
  const property = fc.asyncProperty(position, fc.array(position), async (firstBad, broken) => {
    const found = await search(12, firstBad, broken);
    const judged = [...Array(12).keys()].filter((build) => !broken.includes(build));
    const good = judged.findLast((build) => build < firstBad) ?? -1;
    const bad = judged.find((build) => build >= firstBad) ?? 12;
    expect(Number(found.lastGood ?? -1)).toBe(good);
    expect(Number(found.firstBad ?? 12)).toBe(bad);
    expect(found.passedOver).toHaveLength(bad - good - 1);
    expect(new Set(found.trials.map(({ build }) => build)).size).toBe(found.trials.length);
  });
  await fc.assert(property, { seed: 16 });
});

test("a password in a build's URL is used, and not shown", async () => {
  const tried = [];
  const found = await searchBuilds(["https://me:secret@example.invalid/a.whl"], async (build) => {
    tried.push(build);
    return { verdict: "bad", message: "" };
  });
  expect(tried[0]).toContain("secret");
  expect(JSON.stringify(found)).not.toContain("secret");
});
