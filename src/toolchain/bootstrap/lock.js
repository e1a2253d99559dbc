import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdirSync, openSync } from "node:fs";
import { dirname } from "node:path";
import { SetupError } from "./base.js";
import { requireProgram } from "./prerequisites.js";

/**
 * Node has no flock(2). But such a lock belongs to the open file, so one that flock(1) takes on our
 * descriptor stays ours after it exits, and the kernel frees it however we end.
 * @param {number} descriptor
 * @param {string[]} flags
 * @returns {Promise<boolean>}
 */
export async function flock(descriptor, flags) {
  const child = spawn(requireProgram("flock", "flock"), [...flags, "3"], {
    stdio: ["ignore", "ignore", "ignore", descriptor],
  });
  const [code] = await once(child, "exit");
  return code === 0;
}

/**
 * @template T
 * @param {string} path
 * @param {import("./base.js").Log} log
 * @param {() => Promise<T>} action
 * @returns {Promise<T>}
 */
export async function withLock(path, log, action) {
  mkdirSync(dirname(path), { recursive: true });
  const descriptor = openSync(path, "a");
  try {
    if (!(await flock(descriptor, ["-n"]))) {
      log("Waiting for another tpucheck process to finish setting up");
      if (!(await flock(descriptor, []))) throw new SetupError(`Could not lock ${path}.`);
    }
    return await action();
  } finally {
    closeSync(descriptor);
  }
}
