import { logToStderr, SetupError } from "../bootstrap/base.js";
import { runCommand, runStep } from "../bootstrap/command.js";
import { findProgram, installCommand, type Prerequisite } from "../bootstrap/prerequisites.js";
import { ensureToolchain } from "../toolchain.js";
import { developmentPython, npmTool, runSteps, type Step } from "./steps.js";

function missingSystemPackages(): Prerequisite[] {
  const browsers = [process.env.TPUCHECK_CHROMIUM || "chromium", "chromium-browser"];
  const missing: Prerequisite[] = [];
  if (!findProgram("redis-server")) missing.push("redis");
  if (!browsers.some(findProgram)) missing.push("chromium");
  return missing;
}

async function ensureSystemPackages(): Promise<void> {
  const missing = missingSystemPackages();
  if (missing.length === 0) return;
  const command = installCommand(missing);
  const hasRights =
    process.getuid?.() === 0 || (await runCommand(["sudo", "-n", "true"])).code === 0;
  if (!hasRights) {
    throw new SetupError(`The tests need ${missing.join(" and ")}. Install with: ${command}`);
  }
  logToStderr(`Running: ${command}`);
  const env = { DEBIAN_FRONTEND: "noninteractive" };
  await runStep(`install ${missing.join(" and ")}`, ["sh", "-c", command], { env });
}

/** `npm test`. Arguments go to the one tool whose folder they name, or else to Vitest. */
export async function main(args: string[]): Promise<number> {
  const [, { libtpu }] = await Promise.all([
    ensureSystemPackages(),
    ensureToolchain({ log: logToStderr }),
  ]);
  const python = await developmentPython();
  if (!libtpu) logToStderr("Warning: without libtpu, the tests of the TPU compiler are skipped.");
  const vitest: Step = ["Vitest", npmTool("vitest"), "run", ...args];
  const pytest: Step = ["pytest", python, "-m", "pytest", ...args];
  const playwright: Step = ["Playwright Test", npmTool("playwright"), "test", ...args];
  const mentions = (folder: string): boolean => args.some((arg) => arg.includes(folder));
  // A third process takes up the time in which the first two wait.
  if (args.length === 0) return runSteps([vitest], [pytest, [...playwright, "--workers=1"]]);
  if (mentions("tests/python")) return runSteps([pytest]);
  return runSteps([mentions("tests/browser") ? playwright : vitest]);
}
