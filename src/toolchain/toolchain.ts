import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Conditions } from "../protocol/conditions.js";
import { EnvironmentError, messageOf, UsageError } from "../protocol/errors.js";
import type { Log } from "./bootstrap/base.js";
import { changeStamp, contentHash } from "./content-hash.js";
import { describePython, findUserPython, type Interpreter } from "./interpreter.js";
import {
  ensureBridge,
  ensureOpensLibrary,
  ensureStatisticsAddon,
  ensureTpuClient,
} from "./native-build.js";
import { ensureCompleted, ensureKernelLibraries } from "./overlay.js";
import { cacheHome, PACKAGE_ROOT } from "./paths.js";
import { ensurePinnedPython } from "./pinned-environment.js";
import { ensureReplaced, parseReplacement } from "./replacements.js";
import { nameOf, pins } from "./requirements.js";

export interface ToolchainOptions {
  python?: string;
  with?: string[];
  log: Log;
}

export interface Toolchain {
  /** Needs no environment variable to find its packages. */
  python: string;
  pythonVersion: string;
  packages: Conditions["packages"];
  /** The names of all its packages. */
  installed: string[];
  harness: Conditions["harness"];
  /** Changes when any installed package does, pinned or not, by an upgrade or by an edit. */
  installationStamp: string;
  bridgeLibrary: string;
  opensLibrary: string;
  cpuPlugin: string;
  /** Absent where the package index did not offer it. */
  libtpu?: string;
  /** The addon through which `compileForTpu` drives libtpu. */
  tpuClient: string;
  /** Installs jax and Helion if need be, and gives their folder. */
  kernelLibraries(): Promise<string>;
}

/** Nightly builds of these differ under one version number. */
const HASHED_MODULES = ["torch", "torch_tpu", "libtpu"];
const HARNESS_PARTS = ["src", "runners", "native", "models/overrides.json"];

function hasModule(interpreter: Interpreter, module: string): boolean {
  return Boolean(interpreter.modules[module]?.length);
}

function fileIn(interpreter: Interpreter, module: string, name: string): string {
  const path = interpreter.modules[module]?.map((folder) => join(folder, name)).find(existsSync);
  if (path) return path;
  throw new EnvironmentError(
    `The Python package ${module} has no ${name}. If it is not one that you supplied, ` +
      `delete ${join(cacheHome(), "python")} to have it installed again.`,
  );
}

async function identifyPackages(interpreter: Interpreter): Promise<Conditions["packages"]> {
  const packages: Conditions["packages"] = {};
  for (const name of pins("requirements").map(nameOf)) {
    packages[name] = { version: interpreter.versions[name] ?? "unknown" };
  }
  for (const module of HASHED_MODULES) {
    const name = module.replace("_", "-");
    // A wheel keeps the shared libraries that it bundles in a sibling folder.
    const folders = (interpreter.modules[module] ?? []).flatMap((path) => [path, `${path}.libs`]);
    const version = interpreter.versions[name] ?? "unknown";
    packages[name] = hasModule(interpreter, module)
      ? { version, sha256: await contentHash(folders) }
      : { version: "absent" };
  }
  return packages;
}

async function identifyHarness(): Promise<Conditions["harness"]> {
  const { version } = JSON.parse(readFileSync(join(PACKAGE_ROOT, "package.json"), "utf8"));
  const sha256 = await contentHash(HARNESS_PARTS.map((part) => join(PACKAGE_ROOT, part)));
  return { version, sha256 };
}

async function assemble({ log, ...options }: ToolchainOptions): Promise<Toolchain> {
  const replacements = (options.with ?? []).map(parseReplacement);
  const user = options.python === undefined ? undefined : await findUserPython(options.python);
  // First, so that a missing compiler shows before gigabytes are downloaded.
  await ensureStatisticsAddon(log);
  const base = await (user ? ensureCompleted(user, log) : ensurePinnedPython(log));
  const python = replacements.length > 0 ? await ensureReplaced(base, replacements, log) : base;
  const interpreter = await describePython(python);
  const pjrtHeader = fileIn(interpreter, "xla_plugins.xla_cpu_pjrt", "include/pjrt_c_api.h");
  const [bridgeLibrary, opensLibrary, tpuClient] = await Promise.all([
    ensureBridge(dirname(pjrtHeader), log),
    ensureOpensLibrary(log),
    ensureTpuClient(dirname(pjrtHeader), log),
  ]);
  return {
    python,
    pythonVersion: interpreter.version,
    cpuPlugin: fileIn(interpreter, "xla_plugins.xla_cpu_pjrt", "xla_cpu_pjrt.so"),
    libtpu: hasModule(interpreter, "libtpu")
      ? fileIn(interpreter, "libtpu", "libtpu.so")
      : undefined,
    bridgeLibrary,
    opensLibrary,
    installationStamp: changeStamp(interpreter.packageDirs),
    tpuClient,
    kernelLibraries: () => ensureKernelLibraries(interpreter, log),
    packages: await identifyPackages(interpreter),
    installed: Object.keys(interpreter.versions),
    harness: await identifyHarness(),
  };
}

/** Does whatever set-up is missing. Throws UsageError or EnvironmentError. */
export async function ensureToolchain(options: ToolchainOptions): Promise<Toolchain> {
  try {
    return await assemble(options);
  } catch (error) {
    if (error instanceof UsageError || error instanceof EnvironmentError) throw error;
    throw new EnvironmentError(messageOf(error), { cause: error });
  }
}
