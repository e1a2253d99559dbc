// This folder runs before anything is installed or compiled: plain JavaScript, Node's modules only.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

/** @typedef {(line: string) => void} Log */

export const PACKAGE_ROOT = resolve(fileURLToPath(import.meta.url), "../../../..");

/** A checkout's locks and stamps. */
export const STATE_DIR = join(PACKAGE_ROOT, ".setup");

/** A step of set-up failed, and the message says what to do about it. */
export class SetupError extends Error {
  /** @override */
  name = "SetupError";
}

/**
 * @param {unknown} value
 * @returns {string}
 */
export function digestOf(value) {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex");
}

/**
 * @param {string} path
 * @returns {string | undefined}
 */
export function readIfPresent(path) {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    if (/** @type {NodeJS.ErrnoException} */ (error).code === "ENOENT") return undefined;
    throw error;
  }
}

/** @type {Log} */
export function logToStderr(line) {
  process.stderr.write(`${line}\n`);
}
