import { existsSync, mkdirSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Run, RunState } from "../protocol/results.js";
import { isBusy } from "./database.js";
import { Database } from "./sqlite.js";

export interface RunLock {
  release(): void;
}

/** Long enough to outlast someone who only asks whether the run is locked. */
const PATIENCE_MS = 1000;

function lockFile(dataDir: string, runId: string): string {
  return join(dataDir, "locks", encodeURIComponent(runId));
}

/** Closes the file and returns false if another connection holds its lock. */
function tryOn(file: Database, statements: string): boolean {
  try {
    file.exec(statements);
    return true;
  } catch (error) {
    file.close();
    if (isBusy(error)) return false;
    throw error;
  }
}

/**
 * Makes this process the only coordinator of a run; undefined if it has one already.
 * SQLite's file lock serves because the kernel drops it however the process ends.
 */
export function tryLockRun(dataDir: string, runId: string): RunLock | undefined {
  const path = lockFile(dataDir, runId);
  mkdirSync(dirname(path), { recursive: true });
  const file = new Database(path, { timeout: PATIENCE_MS });
  const locked = tryOn(file, "PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
  return locked ? { release: () => file.close() } : undefined;
}

export function stateOf(dataDir: string, { id, state }: Run): RunState {
  return state === "running" && !isRunLocked(dataDir, id) ? "interrupted" : state;
}

export function isRunLocked(dataDir: string, runId: string): boolean {
  const path = lockFile(dataDir, runId);
  if (!existsSync(path)) return false;
  const file = new Database(path, { readonly: true, timeout: 0 });
  const free = tryOn(file, "PRAGMA user_version");
  file.close();
  return !free;
}
