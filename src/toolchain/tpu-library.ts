// Some indexes do not carry libtpu, which is under Google Cloud's terms. Verdicts on the `cpu`
// backend do not need it, so set-up goes on without it, and whatever does need it says so.
import { basename } from "node:path";
import { messageOf } from "../protocol/errors.js";
import type { Log } from "./bootstrap/base.js";
import { runStep } from "./bootstrap/command.js";
import { PYTHON_ENV } from "./interpreter.js";
import { pipInstall } from "./pip.js";
import { nameOf, pins } from "./requirements.js";

const NOT_OFFERED = /No matching distribution found for libtpu\b/;
/** As a requirement, a wheel or a checkout. */
const RUNTIME = /^torch[-_]tpu\b/i;
const LIST_NEEDS = "import importlib.metadata as m; print(*m.requires('torch-tpu'), sep='\\n')";

export function libtpuPin(): string {
  return pins("requirements").find((pin) => nameOf(pin) === "libtpu") ?? "libtpu";
}

export function withoutLibtpu(consequence: string): string {
  return `libtpu is not installed, so ${consequence}. Add it with --with ${libtpuPin()}, from a package index that offers it.`;
}

/** Installs all of `wanted` or, where the index offers no libtpu, all the rest. */
export async function installRuntime(
  python: string,
  wanted: string[],
  constraints: string | undefined,
  log: Log,
): Promise<void> {
  const install = (args: string[]): Promise<string> =>
    pipInstall(python, [...args, ...(constraints ? ["-c", constraints] : [])], log);
  try {
    await install(wanted);
    return;
  } catch (error) {
    if (!NOT_OFFERED.test(messageOf(error))) throw error;
  }
  log("Warning: the package index offers no libtpu. Going on without the TPU compiler.");
  const runtime = wanted.filter((pin) => RUNTIME.test(basename(pin)));
  const rest = wanted.filter((pin) => !runtime.includes(pin));
  if (runtime.length > 0) {
    await install(["--no-deps", ...runtime]);
    const argv = [python, "-Ic", LIST_NEEDS];
    const needs = await runStep("read torch-tpu's requirements", argv, { env: PYTHON_ENV });
    rest.push(...needs.trim().split("\n"));
  }
  const offered = rest.filter((requirement) => !/^libtpu\b/.test(requirement));
  if (offered.length > 0) await install(["--no-warn-conflicts", ...offered]);
}
