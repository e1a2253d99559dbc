// What npm, Node, Python and compilers demand of an installation.
import { chmodSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { isSupportedNode } from "../../../src/toolchain/bootstrap/launch.js";
import { findSystemPython } from "../../../src/toolchain/interpreter.js";
import { ensureOpensLibrary } from "../../../src/toolchain/native-build.js";
import { PACKAGE_ROOT } from "../../../src/toolchain/paths.js";
import { requireWheelsExist } from "../../../src/toolchain/platform.js";
import { tempFolder } from "../../support/temp-folder.js";

afterEach(() => void vi.unstubAllEnvs());
const read = (file) => readFileSync(join(PACKAGE_ROOT, file), "utf8");

function program(name, script) {
  const path = join(tempFolder({ [name]: `#!/bin/sh\n${script}\n` }), name);
  chmodSync(path, 0o755);
  return path;
}

test("with npm 12, which runs no install script, nothing that we need is left unbuilt", () => {
  const { packages } = JSON.parse(read("package-lock.json"));
  const scripted = Object.entries(packages).filter(
    ([, each]) => each.hasInstallScript && !each.dev && !each.optional,
  );
  // Its script only looks for an optional accelerator.
  expect(scripted.map(([path]) => path).filter((path) => !path.endsWith("/msgpackr"))).toEqual([]);
  expect(packages["node_modules/better-sqlite3-prebuilt"].hasInstallScript).toBeUndefined();
  expect(read("docs/install.md")).toMatch(/npm install --allow-git=root git\+/);
});

test("a Node that no SQLite package serves is refused", () => {
  const versions = ["18.20.0", "20.2.0", "20.3.0", "21.7.0", "22.0.0", "27.0.0"];
  expect(versions.filter(isSupportedNode)).toEqual(["20.3.0", "22.0.0", "27.0.0"]);
});

test("a Python with no wheels is named, before pip is asked", async () => {
  vi.stubEnv("PATH", join(program("python3", "echo 15"), ".."));
  await expect(findSystemPython()).rejects.toThrow("3.11 to 3.14 on PATH. This system has 3.15.");
});

test.each([
  [{ arch: "arm64", glibc: "2.39" }, "this is arm64"],
  [{ arch: "x64", glibc: "2.28" }, "with glibc 2.28"],
  [{ arch: "x64" }, "with no glibc"],
])("so is the platform %j", (platform, message) => {
  expect(() => requireWheelsExist(platform)).toThrow(message);
  expect(() => requireWheelsExist({ arch: "x64", glibc: "2.31" })).not.toThrow();
});

test("a compiler's new warning stops the build only where TPUCHECK_CXXFLAGS asks for that", async () => {
  vi.stubEnv("TPUCHECK_CACHE", tempFolder());
  vi.stubEnv("CXX", program("c++", 'exec c++ -DTWICE=1 -DTWICE=2 "$@"'));
  vi.stubEnv("TPUCHECK_CXXFLAGS", "");
  expect(existsSync(await ensureOpensLibrary(() => {}))).toBe(true);
  vi.stubEnv("TPUCHECK_CXXFLAGS", "-Werror");
  await expect(ensureOpensLibrary(() => {})).rejects.toThrow("TWICE");
});
