import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { logToStderr } from "../bootstrap/base.js";
import { describePython, PYTHON_ENV } from "../interpreter.js";
import { ensureDevelopmentTools } from "../overlay.js";
import { PACKAGE_ROOT } from "../paths.js";
import { ensurePinnedPython } from "../pinned-environment.js";

export type Step = [title: string, program: string, ...args: string[]];

/** One that has to wait for some set-up is given as a function. */
export type PlannedStep = Step | (() => Promise<Step>);

const PASSED = "passed";

export function npmTool(name: string): string {
  return join(PACKAGE_ROOT, "node_modules/.bin", name);
}

/** The pinned environment, with pytest and the linters. */
export async function developmentPython(): Promise<string> {
  const pinned = await describePython(await ensurePinnedPython(logToStderr));
  return ensureDevelopmentTools(pinned, logToStderr);
}

/** Gives the step's line of the summary. Its output goes to the terminal, or waits in `held`. */
async function runOne([title, program, ...args]: Step, held?: string[]): Promise<string> {
  const say = held ? (text: string) => held.push(`${text}\n`) : logToStderr;
  say(`\n== ${title}`);
  const startedAt = performance.now();
  const child = spawn(program, args, {
    cwd: PACKAGE_ROOT,
    stdio: held ? ["ignore", "pipe", "pipe"] : "inherit",
    env: { ...process.env, ...PYTHON_ENV },
  });
  for (const stream of [child.stdout, child.stderr])
    stream?.setEncoding("utf8").on("data", (text: string) => held?.push(text));
  const [status] = await once(child, "close").catch((error: Error) => {
    say(error.message);
    return [];
  });
  const seconds = Math.round((performance.now() - startedAt) / 1000);
  return `${status === 0 ? PASSED : "FAILED"}  ${title} (${seconds} s)`;
}

async function runInTurn(steps: PlannedStep[], held?: string[]): Promise<string[]> {
  const summary: string[] = [];
  for (const step of steps)
    summary.push(await runOne(Array.isArray(step) ? step : await step(), held));
  return summary;
}

/**
 * Goes on after a failure, so that one run shows them all. Returns the exit code. The steps `beside`
 * run at the same time as the others, and their output comes last.
 */
export async function runSteps(steps: PlannedStep[], beside: PlannedStep[] = []): Promise<number> {
  const held: string[] = [];
  const lanes = [runInTurn(steps), runInTurn(beside, held)];
  // A failed set-up must not leave the other lane's process behind.
  await Promise.allSettled(lanes);
  process.stdout.write(held.join(""));
  const summary = (await Promise.all(lanes)).flat();
  logToStderr(`\n${summary.join("\n")}`);
  return summary.every((line) => line.startsWith(PASSED)) ? 0 : 1;
}
