import { logToStderr, SetupError } from "../bootstrap/base.js";
import { runCommand, runStep } from "../bootstrap/command.js";
import { findProgram, installCommand, type Prerequisite } from "../bootstrap/prerequisites.js";
import { ensureStatisticsAddon } from "../native-build.js";
import { ensureToolchain } from "../toolchain.js";
import { developmentPython, npmTool, runSteps, type Step } from "./steps.js";

function missingSystemPackages(): Prerequisite[] {
  const browsers = [process.env.TPUCHECK_CHROMIUM || "chromium", "chromium-browser"];
  const missing: Prerequisite[] = [];
  if (!findProgram("redis-server")) missing.push("redis");
  if (!browsers.some(findProgram)) missing.push("chromium");
  return missing;
}

async function requireRightsToInstall(missing: Prerequisite[]): Promise<void> {
  if (missing.length === 0 || process.getuid?.() === 0) return;
  if ((await runCommand(["sudo", "-n", "true"])).code === 0) return;
  throw new SetupError(
    `The tests need ${missing.join(" and ")}. Install with: ${installCommand(missing)}`,
  );
}

async function installSystemPackages(missing: Prerequisite[]): Promise<void> {
  if (missing.length === 0) return;
  const command = installCommand(missing);
  logToStderr(`Running: ${command}`);
  const env = { DEBIAN_FRONTEND: "noninteractive" };
  await runStep(`install ${missing.join(" and ")}`, ["sh", "-c", command], { env });
}

/** Gives the interpreter that has pytest. */
async function setUpRuntime(): Promise<string> {
  const { libtpu } = await ensureToolchain({ log: logToStderr });
  const python = await developmentPython();
  if (!libtpu) logToStderr("Warning: without libtpu, the tests of the TPU compiler are skipped.");
  return python;
}

const vitest = (title: string, ...args: string[]): Step => [
  title,
  npmTool("vitest"),
  "run",
  ...args,
];
const pytest = (python: string, ...args: string[]): Step => [
  "pytest",
  python,
  "-m",
  "pytest",
  ...args,
];
const playwright = (...args: string[]): Step => [
  "Playwright Test",
  npmTool("playwright"),
  "test",
  ...args,
];

/**
 * pip keeps to one core, so the tests that need no runtime start beside it. After the set-up, their
 * lane takes up the time in which the runtime's tests wait.
 */
function runEverything(system: Promise<void>, ready: Promise<string>): Promise<number> {
  return runSteps(
    [() => ready.then(() => vitest("Vitest: runtime", "--project=runtime"))],
    [
      () => system.then(() => vitest("Vitest: the rest", "--project=!runtime", "--maxWorkers=1")),
      () => ready.then(() => playwright("--workers=1")),
      () => ready.then(pytest),
    ],
  );
}

/** `npm test`. Arguments go to the one tool whose folder they name, or else to Vitest. */
export async function main(args: string[]): Promise<number> {
  const missing = missingSystemPackages();
  // First, so that missing rights or a missing compiler stop everything.
  await Promise.all([requireRightsToInstall(missing), ensureStatisticsAddon(logToStderr)]);
  const system = installSystemPackages(missing);
  const ready = Promise.all([setUpRuntime(), system]).then(([python]) => python);
  if (args.length === 0) return runEverything(system, ready);
  const python = await ready;
  const mentions = (folder: string): boolean => args.some((arg) => arg.includes(folder));
  if (mentions("tests/python")) return runSteps([pytest(python, ...args)]);
  return runSteps([mentions("tests/browser") ? playwright(...args) : vitest("Vitest", ...args)]);
}
