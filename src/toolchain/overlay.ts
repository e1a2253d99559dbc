import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Log } from "./bootstrap/base.js";
import { describePython, type Interpreter } from "./interpreter.js";
import { pipInstall } from "./pip.js";
import { nameOf, pinFile, pins } from "./requirements.js";
import { installRuntime } from "./tpu-library.js";
import { createVenv, ensureVenv, pythonIn } from "./venv.js";

/** What a user of `--python` came to test. Nothing that we lend may displace these. */
const UNDER_TEST = ["torch", "torch-tpu", "libtpu"];

export interface Overlay {
  /** Completes "Installing ...". */
  title: string;
  key: unknown;
  install(python: string, folder: string): Promise<unknown>;
}

/**
 * A small environment that sees all of `base`'s packages behind its own. pip uninstalls nothing
 * outside the environment that it runs in, so `base` stays as it is.
 */
export function ensureOverlay(base: Interpreter, overlay: Overlay, log: Log): Promise<string> {
  const { executable, siteDirs, versions } = base;
  const build = async (folder: string): Promise<void> => {
    log(`Installing ${overlay.title} into ${folder}`);
    await createVenv(base, folder, versions.pip ? ["--without-pip"] : []);
    const { installDir } = await describePython(pythonIn(folder));
    // addsitedir also follows the base's own .pth files, on which editable installs depend.
    const links = siteDirs.map((path) => `import site; site.addsitedir(${JSON.stringify(path)})\n`);
    // Python reads .pth files in order of name, and the overlay's own must come first.
    await writeFile(join(installDir, "zz-tpucheck-base.pth"), links.join(""));
    await overlay.install(pythonIn(folder), folder);
  };
  const key = { executable, siteDirs, versions, overlay: overlay.key };
  return ensureVenv({ kind: "overlay", key, build }, log);
}

/** The user's environment, plus whichever of our requirements it lacks. */
export function ensureCompleted(user: Interpreter, log: Log): Promise<string> {
  const missing = pins("requirements")
    .filter((pin) => !user.versions[nameOf(pin)])
    // Each torchvision fits one torch, so pip has to choose it.
    .map((pin) => (nameOf(pin) === "torchvision" && user.versions.torch ? "torchvision" : pin));
  const kept = UNDER_TEST.filter((name) => user.versions[name]);
  const install = async (python: string, folder: string): Promise<void> => {
    if (missing.length === 0) return;
    const constraints = join(folder, "constraints.txt");
    await writeFile(constraints, kept.map((name) => `${name}==${user.versions[name]}\n`).join(""));
    await installRuntime(python, missing, constraints, log);
  };
  const title = missing.map(nameOf).join(", ") || "a link to your environment";
  return ensureOverlay(user, { title, key: missing, install }, log);
}

/** The folder of jax and Helion, to be searched after `base`'s own packages. */
export async function ensureKernelLibraries(base: Interpreter, log: Log): Promise<string> {
  const overlay: Overlay = {
    title: "jax and Helion",
    key: pins("requirements-kernels"),
    install: (python) => pipInstall(python, ["-r", pinFile("requirements-kernels")], log),
  };
  return (await describePython(await ensureOverlay(base, overlay, log))).installDir;
}

/** `base`, plus pytest and the linters. */
export function ensureDevelopmentTools(base: Interpreter, log: Log): Promise<string> {
  const files = ["-r", pinFile("requirements-dev"), "-c", pinFile("constraints")];
  const overlay: Overlay = {
    title: "the test and lint tools",
    key: pins("requirements-dev"),
    install: (python) => pipInstall(python, files, log),
  };
  return ensureOverlay(base, overlay, log);
}
