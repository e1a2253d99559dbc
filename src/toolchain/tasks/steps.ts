import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { logToStderr } from "../bootstrap/base.js";
import { describePython, PYTHON_ENV } from "../interpreter.js";
import { ensureDevelopmentTools } from "../overlay.js";
import { PACKAGE_ROOT } from "../paths.js";
import { ensurePinnedPython } from "../pinned-environment.js";

export type Step = [title: string, program: string, ...args: string[]];

export function npmTool(name: string): string {
  return join(PACKAGE_ROOT, "node_modules/.bin", name);
}

/** The pinned environment, with pytest and the linters. */
export async function developmentPython(): Promise<string> {
  const pinned = await describePython(await ensurePinnedPython(logToStderr));
  return ensureDevelopmentTools(pinned, logToStderr);
}

/** Goes on after a failure, so that one run shows them all. Returns the exit code. */
export function runSteps(steps: Step[]): number {
  const summary: string[] = [];
  let exitCode = 0;
  for (const [title, program, ...args] of steps) {
    logToStderr(`\n== ${title}`);
    const startedAt = performance.now();
    const env = { ...process.env, ...PYTHON_ENV };
    const { status, error } = spawnSync(program, args, {
      cwd: PACKAGE_ROOT,
      stdio: "inherit",
      env,
    });
    if (error) logToStderr(error.message);
    if (status !== 0) exitCode = 1;
    const seconds = Math.round((performance.now() - startedAt) / 1000);
    summary.push(`${status === 0 ? "passed" : "FAILED"}  ${title} (${seconds} s)`);
  }
  logToStderr(`\n${summary.join("\n")}`);
  return exitCode;
}
