import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, openSync } from "node:fs";
import { text } from "node:stream/consumers";
import { socketPathIn } from "../lib/socket-path.js";
import type { Machine } from "../machine/machine.js";
import { EnvironmentError } from "../protocol/errors.js";

export interface Rewriter {
  socket: string;
  stop(): void;
}

/** The `cpu` backend's rewriter. It ends when its standard input closes, however we end. */
export async function startRewriter(
  { toolchain, launcher }: Machine,
  folder: string,
  env: NodeJS.ProcessEnv,
): Promise<Rewriter> {
  const descriptor = openSync(folder, "r");
  const socket = socketPathIn(descriptor, "rewriter");
  const args = ["-P", "-m", "tpucheck_rewriter", socket, await launcher.programsFolder()];
  // Detached, so that a Ctrl-C which the command survives does not end it.
  const child = spawn(toolchain.python, args, { env, detached: true });
  const failed = text(child.stderr).then((words) => words.trim().split("\n").at(-1));
  const cause = await Promise.race([once(child.stdout, "data").then(() => undefined), failed]);
  const stop = (): void => {
    child.kill("SIGKILL");
    closeSync(descriptor);
  };
  if (cause === undefined) return { socket, stop };
  stop();
  throw new EnvironmentError(`The rewriter cannot start: ${cause}`);
}
