import { mkdirSync } from "node:fs";
import { join } from "node:path";
import Database from "better-sqlite3";
import { isBusy } from "./database.js";

export interface RunLock {
	release(): void;
}

/**
 * Makes this process the only coordinator of a run; undefined if it has one already.
 * SQLite's file lock serves because the kernel drops it however the process ends.
 */
export function tryLockRun(
	dataDir: string,
	runId: string,
): RunLock | undefined {
	const folder = join(dataDir, "locks");
	mkdirSync(folder, { recursive: true });
	const file = new Database(join(folder, encodeURIComponent(runId)), {
		timeout: 200,
	});
	try {
		file.pragma("journal_mode = MEMORY");
		file.exec("BEGIN EXCLUSIVE");
		return { release: () => file.close() };
	} catch (error) {
		file.close();
		if (isBusy(error)) return undefined;
		throw error;
	}
}
