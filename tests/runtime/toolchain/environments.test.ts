// Real pip and real environments, with packages of a few bytes.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, rmSync, statSync, utimesSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { contentHash } from "../../../src/toolchain/content-hash.js";
import { describePython, findSystemPython } from "../../../src/toolchain/interpreter.js";
import { ensureCompleted } from "../../../src/toolchain/overlay.js";
import { PACKAGE_ROOT } from "../../../src/toolchain/paths.js";
import { ensurePinnedPython } from "../../../src/toolchain/pinned-environment.js";
import { ensureReplaced } from "../../../src/toolchain/replacements.js";
import { tempFolder, writeFiles } from "../../support/temp-folder.js";

vi.mock("../../../src/toolchain/paths.js", async (original) => ({
  ...(await original()),
  PACKAGE_ROOT: mkdtempSync(join(tmpdir(), "tpucheck-package-")),
}));

const wheels = join(PACKAGE_ROOT, "wheels");
const log = () => {};
let system: string;
let base: string;

function buildWheel(folder: string, name: string, version: string, build: string, needs = "") {
  const info = `${name}-${version}.dist-info`;
  const cwd = tempFolder({
    [`${name}/__init__.py`]: `BUILD = "${build}"`,
    [`${info}/METADATA`]: `Metadata-Version: 2.1\nName: ${name}\nVersion: ${version}\n${needs}`,
    [`${info}/WHEEL`]: "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    [`${info}/RECORD`]: "",
  });
  const wheel = join(folder, `${name}-${version}-py3-none-any.whl`);
  execFileSync(system, ["-m", "zipfile", "-c", wheel, name, info], { cwd });
  return wheel;
}

function buildOf(python: string, name: string) {
  return `${execFileSync(python, ["-c", `import ${name}; print(${name}.BUILD)`], { env: {} })}`.trim();
}

function pin(requirements: string) {
  writeFiles(PACKAGE_ROOT, { "runners/requirements.txt": requirements });
}

beforeAll(async () => {
  writeFiles(PACKAGE_ROOT, { "runners/constraints.txt": "", "wheels/.keep": "" });
  const script = "runners/describe_python.py";
  cpSync(new URL(`../../../${script}`, import.meta.url), join(PACKAGE_ROOT, script));
  vi.stubEnv("TPUCHECK_CACHE", join(PACKAGE_ROOT, "cache"));
  vi.stubEnv("PIP_NO_INDEX", "1");
  vi.stubEnv("PIP_FIND_LINKS", wheels);
  system = (await findSystemPython()).executable;
});
afterAll(() => rmSync(PACKAGE_ROOT, { recursive: true }));

// Making an environment takes seconds, so these tests build on the first one's.
test("two starts at once install once", async () => {
  buildWheel(wheels, "libtpu", "1", "pinned");
  buildWheel(wheels, "torch", "1", "pinned");
  pin("libtpu==1\ntorch==1 # a comment\n");
  const lines = [];
  const start = () => ensurePinnedPython((line) => lines.push(line));
  const pythons = await Promise.all([start(), start()]);
  base = pythons[0];
  expect(pythons[1]).toBe(base);
  expect(lines.filter((line) => line.startsWith("Installing PyTorch"))).toHaveLength(1);
  expect(buildOf(base, "libtpu")).toBe("pinned");
});

test("a changed pin installs only the difference, and an interrupted one starts again", async () => {
  buildWheel(wheels, "libtpu", "2", "newer");
  pin("libtpu==2\ntorch==1\n");
  const folder = join(await ensurePinnedPython(log), "../..");
  rmSync(join(folder, "tpucheck.json"));
  writeFiles(folder, { "half-written": "" });

  const python = await ensurePinnedPython(log);
  expect(existsSync(join(folder, "half-written"))).toBe(false);
  expect([buildOf(python, "libtpu"), buildOf(base, "libtpu")]).toEqual(["newer", "pinned"]);
  const [torch] = (await describePython(python)).modules.torch;
  expect(statSync(join(torch, "__init__.py")).nlink).toBe(2);
});

test("--with takes each rebuilt wheel, even under the installed version number", async () => {
  const folder = tempFolder();
  for (const night of ["monday", "tuesday"]) {
    const python = await ensureReplaced(base, [buildWheel(folder, "libtpu", "1", night)], log);
    expect([buildOf(python, "libtpu"), buildOf(python, "torch")]).toEqual([night, "pinned"]);
  }
  expect(buildOf(base, "libtpu")).toBe("pinned");
});

test("--with looks again at what an open range means", async () => {
  for (const version of ["3", "4"]) {
    buildWheel(wheels, "libtpu", version, `release ${version}`);
    const python = await ensureReplaced(base, ["libtpu>=1"], log);
    expect((await describePython(python)).versions.libtpu).toBe(version);
  }
});

test.each([
  ["libtpu-1-py3-none-any.whl", /^--with: Wheel .* is invalid\.$/],
  ["libtpu-1-cp27-none-win32.whl", /^--with: .* is not a supported wheel on this platform\.$/],
  ["libtpu==99", /^--with: Could not find .* libtpu==99$/],
])("--with %s, which pip refuses, is a usage error of one line", async (value, message) => {
  const spec = value.endsWith(".whl") ? join(tempFolder({ [value]: "cut off" }), value) : value;
  await expect(ensureReplaced(base, [spec], log)).rejects.toThrow(message);
});

test("--python is lent what it lacks, keeps its own versions, and is not changed", async () => {
  buildWheel(wheels, "timm", "1", "lent");
  pin("libtpu==2\ntimm==1\n");
  const user = await describePython(base);
  const before = await contentHash([user.installDir]);
  const python = await ensureCompleted(user, log);
  expect([buildOf(python, "libtpu"), buildOf(python, "timm")]).toEqual(["pinned", "lent"]);
  expect(await contentHash([user.installDir])).toBe(before);
});

test("where the index offers no libtpu, all the rest is installed, with a warning", async () => {
  buildWheel(wheels, "absl", "1", "needed");
  buildWheel(
    wheels,
    "torch_tpu",
    "1",
    "runtime",
    "Requires-Dist: libtpu>=9\nRequires-Dist: absl\n",
  );
  pin("libtpu==9\ntorch-tpu==1\ntimm==1\n");
  const lines = [];
  const pinned = await ensurePinnedPython((line) => lines.push(line));
  const { versions } = await describePython(pinned);
  expect(versions).toMatchObject({ "torch-tpu": "1", absl: "1", timm: "1" });
  expect(versions.libtpu).toBeUndefined();
  expect(lines.join()).toContain("offers no libtpu");

  const nightly = buildWheel(tempFolder(), "torch_tpu", "1", "nightly", "Requires-Dist: libtpu>=9");
  expect(buildOf(await ensureReplaced(pinned, [nightly], log), "torch_tpu")).toBe("nightly");

  pin("libtpu==9\ntimm==9\n");
  await expect(ensurePinnedPython(log)).rejects.toThrow("timm==9");
});

test("a long unused environment is removed, unless a process still holds it", async () => {
  const abandoned = join(PACKAGE_ROOT, "cache/python/overlay-abandoned");
  writeFiles(abandoned, { "tpucheck.json": "null", "bin/python": "" });
  for (const folder of [abandoned, join(base, "../..")]) {
    utimesSync(join(folder, "tpucheck.json"), 1, 1);
  }
  pin("torch==1\n");
  await ensureCompleted(await describePython(base), log);
  expect([existsSync(abandoned), existsSync(base)]).toEqual([false, true]);
});
