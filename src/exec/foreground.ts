import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";

export interface Ending {
  code: number | null;
  signal: NodeJS.Signals | null;
}

export interface Started {
  ending: Promise<Ending>;
  kill(signal: NodeJS.Signals): void;
}

const FROM_THE_TERMINAL: NodeJS.Signals[] = ["SIGINT", "SIGQUIT"];
const PASSED_ON: NodeJS.Signals[] = [
  ...FROM_THE_TERMINAL,
  "SIGTERM",
  "SIGHUP",
  "SIGUSR1",
  "SIGUSR2",
];

function ownsTerminal(): boolean {
  const status = readFileSync("/proc/self/stat", "utf8");
  const [, , group, , , foreground] = status.slice(status.lastIndexOf(")") + 2).split(" ");
  return group === foreground;
}

/**
 * Runs a command on our own streams, and lets it see each signal once. On a terminal it shares our
 * process group, which Ctrl-C reaches by itself. Elsewhere it has its own, which only we signal.
 */
export function startInForeground(argv: string[], env: NodeJS.ProcessEnv): Started {
  const detached = !ownsTerminal();
  // It must not outlive us, since its device would have no rewriter.
  const args = ["--pdeathsig", "KILL", "--", ...argv];
  const child = spawn("setpriv", args, { env, detached, stdio: "inherit" });
  const passOn = (signal: NodeJS.Signals): void => {
    if (detached || !FROM_THE_TERMINAL.includes(signal)) child.kill(signal);
  };
  for (const signal of PASSED_ON) process.on(signal, passOn);
  const ending = once(child, "exit")
    .then(([code, signal]) => ({ code, signal }))
    .finally(() => {
      for (const signal of PASSED_ON) process.off(signal, passOn);
    });
  return { ending, kill: (signal) => void child.kill(signal) };
}
