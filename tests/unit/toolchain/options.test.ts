import { chmodSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { EnvironmentError, UsageError } from "../../../src/protocol/errors.js";
import { findSystemPython } from "../../../src/toolchain/interpreter.js";
import { sourceFlags } from "../../../src/toolchain/pip.js";
import { parseReplacement } from "../../../src/toolchain/replacements.js";
import { ensureToolchain } from "../../../src/toolchain/toolchain.js";
import { tempFolder } from "../../support/temp-folder.js";

afterEach(() => void vi.unstubAllEnvs());
const log = () => {};

test.each([
  "libtpu",
  "libtpu==0.0.55",
  "torch-tpu[extra] >= 0.2",
  "torch-tpu @ https://example.invalid/a.whl",
  "git+https://example.invalid/a.git@main",
])("--with takes %s", (spec) => {
  expect(parseReplacement(spec)).toBe(spec);
});

test.each([
  [{ with: ["nightly.whl"] }, /nightly.whl does not exist/],
  [{ with: ["dist/nightly"] }, /does not exist/],
  [{ with: ["--pre"] }, /neither a wheel nor a requirement/],
  [{ with: ["libtpu=1"] }, /neither a wheel nor a requirement/],
  [{ with: [""] }, /neither a wheel nor a requirement/],
  [{ python: "/nonesuch/python" }, /not an executable/],
  [{ python: "true" }, /not Python 3.11/],
])("%o is a usage error", async (options, message) => {
  const error = await ensureToolchain({ ...options, log }).catch((cause) => cause);
  expect(error).toBeInstanceOf(UsageError);
  expect(error.message).toMatch(message);
});

test("PyTorch's CPU builds are used only where pip has no source of its own", () => {
  expect(sourceFlags("global.cert='/ca.pem'\n").join()).toContain("download.pytorch.org/whl/cpu");
  expect(sourceFlags("global.cert='/ca.pem'\nglobal.index-url='https://mirror'\n")).toEqual([]);
  expect(sourceFlags(":env:.find-links='/wheels'\n")).toEqual([]);
});

test.each([
  ["apt-get", /apt-get install -y g\+\+$/, /apt-get install -y python3-venv$/],
  ["dnf", /dnf install -y gcc-c\+\+$/, /dnf install -y python3.12$/],
])("a missing prerequisite gives the %s command", async (manager, compiler, python) => {
  const bin = tempFolder({ [manager]: "", flock: "#!/bin/sh\n" });
  for (const name of [manager, "flock"]) chmodSync(join(bin, name), 0o755);
  vi.stubEnv("PATH", bin);
  vi.stubEnv("CXX", "");
  vi.stubEnv("TPUCHECK_CACHE", tempFolder());
  const error = await ensureToolchain({ log }).catch((cause) => cause);
  expect(error).toBeInstanceOf(EnvironmentError);
  expect(error.message).toMatch(compiler);
  await expect(findSystemPython()).rejects.toThrow(python);
});
