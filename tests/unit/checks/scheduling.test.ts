import { mkdirSync, utimesSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { z } from "zod";
import { ContentCache, digest } from "../../../src/machine/content-cache.js";
import { MemoryBudget } from "../../../src/machine/memory-budget.js";
import { project } from "../../support/cli.js";

test("jobs share the memory budget in order, and one too large for it runs alone", async () => {
  const budget = new MemoryBudget(10);
  const running = new Set();
  const together = [];
  const job = (name, bytes) =>
    budget.spend(bytes, async () => {
      running.add(name);
      await new Promise(setImmediate);
      together.push([...running].join(""));
      running.delete(name);
    });
  await Promise.all([job("a", 4), job("b", 4), job("c", 30), job("d", 1)]);
  expect(together).toEqual(["ab", "b", "c", "d"]);
});

test("a cache key depends on its values and the order of its lists, not on that of its fields", () => {
  const key = digest([{ a: 1, b: { c: [1, 2], d: null } }]);
  expect(digest([{ b: { d: null, c: [1, 2] }, a: 1 }])).toBe(key);
  expect(digest([{ a: 1, b: { c: [2, 1], d: null } }])).not.toBe(key);
  expect(digest([{ a: 1, b: { c: [1, 2] } }])).not.toBe(key);
});

test("trimming the cache drops what was used longest ago", async () => {
  const folder = project();
  mkdirSync(folder.path("cache"));
  writeFileSync(folder.path("data"), Buffer.alloc(1000));
  const cache = new ContentCache(folder.path("cache"));
  for (const key of ["old", "new"])
    await cache.put("references", key, key, { data: folder.path("data") });
  utimesSync(folder.path(`cache/references/${digest("old")}`), 1, 1);
  await cache.trim(1500);
  expect(await cache.get("references", "old", z.string())).toBeUndefined();
  expect(await cache.get("references", "new", z.string())).toMatchObject({ value: "new" });
});
