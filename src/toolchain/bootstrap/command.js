import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { SetupError } from "./base.js";

/**
 * Leaves a watcher in the command's process group, reading a pipe from us. The pipe closes when
 * the command exits or when we die, even by SIGKILL, and the watcher then ends the whole group.
 */
const TETHER = 'exec 3<&0 </dev/null; (read _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-';

const TAIL_LINES = 15;

/**
 * @typedef {object} CommandOptions
 * @property {string} [cwd]
 * @property {NodeJS.ProcessEnv} [env] Added to our own environment.
 * @property {(line: string) => void} [onLine] Receives both output streams.
 * @property {AbortSignal} [signal] Kills the command, which then rejects with the reason.
 *
 * @typedef {object} Finished
 * @property {number | null} code
 * @property {NodeJS.Signals | null} signal
 * @property {string} stdout
 * @property {string} tail The last lines of both streams.
 */

/**
 * Runs a command that cannot outlive this process.
 * @param {string[]} argv
 * @param {CommandOptions} [options]
 * @returns {Promise<Finished>}
 */
export async function runCommand(argv, { cwd, env, onLine, signal } = {}) {
  signal?.throwIfAborted();
  const child = spawn("/bin/sh", ["-c", TETHER, "sh", ...argv], {
    cwd,
    env: { ...process.env, ...env },
    detached: true,
  });
  let stdout = "";
  /** @type {string[]} */
  const tail = [];
  child.stdout.setEncoding("utf8").on("data", (text) => {
    stdout += text;
  });
  for (const input of [child.stdout, child.stderr]) {
    createInterface({ input }).on("line", (line) => {
      if (tail.push(line) > TAIL_LINES) tail.shift();
      onLine?.(line);
    });
  }
  const stop = () => child.stdin.destroy();
  signal?.addEventListener("abort", stop);
  try {
    const [code, killedBy] = await once(child, "close");
    signal?.throwIfAborted();
    return { code, signal: killedBy, stdout, tail: tail.join("\n").trim() };
  } finally {
    signal?.removeEventListener("abort", stop);
  }
}

/**
 * @param {string} purpose Completes "Could not ...".
 * @param {string[]} argv
 * @param {CommandOptions} [options]
 * @returns {Promise<string>} Standard output.
 */
export async function runStep(purpose, argv, options) {
  const { code, signal, stdout, tail } = await runCommand(argv, options);
  if (code === 0) return stdout;
  throw new SetupError(`Could not ${purpose} (${signal ?? `exit code ${code}`}):\n${tail}`);
}
