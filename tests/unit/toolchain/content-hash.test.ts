import { readdirSync, renameSync, symlinkSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { contentHash } from "../../../src/toolchain/content-hash.js";
import { cacheHome } from "../../../src/toolchain/paths.js";
import { tempFolder } from "../../support/temp-folder.js";

beforeEach(() => void vi.stubEnv("TPUCHECK_CACHE", tempFolder()));
afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

const hashOf = (folder: string) => contentHash([join(folder, "pkg")]);

test("names and contents count; location and bytecode do not", async () => {
  const original = await hashOf(tempFolder({ "pkg/a.py": "1" }));
  const copy = tempFolder({ "pkg/a.py": "1", "pkg/__pycache__/a.pyc": "x" });
  expect(await hashOf(copy)).toBe(original);
  renameSync(join(copy, "pkg/a.py"), join(copy, "pkg/b.py"));
  expect(await hashOf(copy)).not.toBe(original);
});

test("a remembered hash does not hide an edit that keeps the size and the date", async () => {
  const folder = tempFolder({ "pkg/lib.so": "a".repeat(2 << 20) });
  const file = join(folder, "pkg/lib.so");
  utimesSync(file, 1, 1);
  // Only files that have been still for a while are remembered.
  await sleep(50);
  vi.spyOn(Date, "now").mockReturnValue(Date.now() + 60_000);
  const before = await hashOf(folder);
  expect(readdirSync(join(cacheHome(), "hashes"))).toHaveLength(1);
  expect(await hashOf(folder)).toBe(before);
  writeFileSync(file, `${"a".repeat((2 << 20) - 1)}b`);
  utimesSync(file, 1, 1);
  expect(await hashOf(folder)).not.toBe(before);
});

test("links are followed, but not in circles or into nothing", async () => {
  const folder = tempFolder({ "pkg/a.py": "", "build/lib.so": "1" });
  symlinkSync("../build/lib.so", join(folder, "pkg/lib.so"));
  symlinkSync(".", join(folder, "pkg/loop"));
  symlinkSync("gone", join(folder, "pkg/dangling"));
  const before = await hashOf(folder);
  writeFileSync(join(folder, "build/lib.so"), "2");
  expect(await hashOf(folder)).not.toBe(before);
});
