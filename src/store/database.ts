import { existsSync, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { deflateRawSync } from "node:zlib";
import Database from "better-sqlite3";
import { EnvironmentError, messageOf } from "../protocol/errors.js";

/** Entry N takes a store from schema version N to N + 1. Append only. */
export const MIGRATIONS: readonly string[] = [
  `CREATE TABLE runs (
     id TEXT PRIMARY KEY,
     started_at TEXT NOT NULL,
     run TEXT NOT NULL
   );
   CREATE TABLE plan (
     run_id TEXT NOT NULL REFERENCES runs (id),
     position INTEGER NOT NULL,
     key TEXT NOT NULL,
     model TEXT NOT NULL,
     attempts TEXT NOT NULL DEFAULT '[]',
     PRIMARY KEY (run_id, position),
     UNIQUE (run_id, key)
   );
   CREATE TABLE results (
     run_id TEXT NOT NULL,
     key TEXT NOT NULL,
     status TEXT NOT NULL,
     reason TEXT,
     brief TEXT NOT NULL,
     result BLOB NOT NULL,
     PRIMARY KEY (run_id, key),
     FOREIGN KEY (run_id, key) REFERENCES plan (run_id, key)
   );
   CREATE INDEX results_by_key ON results (key);
   CREATE INDEX results_by_status ON results (run_id, key, status, reason);
   CREATE TABLE artifact_uses (
     run_id TEXT NOT NULL REFERENCES runs (id),
     sha256 TEXT NOT NULL,
     PRIMARY KEY (run_id, sha256)
   ) WITHOUT ROWID;`,
  // Every check's subjects are rows. Version 1 kept the probes inside the run.
  `ALTER TABLE plan RENAME COLUMN model TO subject;
   ALTER TABLE plan ADD COLUMN check_name TEXT NOT NULL DEFAULT 'model';
   CREATE TEMP TABLE probes AS
     SELECT runs.id AS run_id, (run ->> 'plannedModels') + probe.key AS position, value AS probe,
            json_object('id', value ->> 'name', 'key', 'probe:' || (value ->> 'name'),
                        'title', value ->> 'title') AS names
     FROM runs, json_each(run, '$.probes') AS probe;
   INSERT INTO plan (run_id, position, key, subject, check_name)
     SELECT run_id, position, names ->> 'key', json_patch(names, '{"source":{"kind":"probe"}}'),
            'probe' FROM probes;
   INSERT INTO results
     SELECT run_id, names ->> 'key', probe ->> 'status', NULL, '{"timings":{}}',
            deflate(json_patch(json_patch(names, json_remove(probe, '$.name')),
              '{"weights":"synthetic","reused":false,"attempts":[],"durationMs":0,
                "tpuCompile":[],"cells":[],"artifacts":[]}')) FROM probes;
   DROP TABLE probes;`,
];

const BUSY_TIMEOUT_MS = 60_000;

export function isBusy(error: unknown): boolean {
  return error instanceof Database.SqliteError && error.code.startsWith("SQLITE_BUSY");
}

/** A reader of a store that does not exist sees an empty one, and creates nothing. */
export function openDatabase(
  file: string,
  readonly: boolean,
  migrations: readonly string[] = MIGRATIONS,
): Database.Database {
  let database: Database.Database | undefined;
  try {
    if (!readonly) mkdirSync(dirname(file), { recursive: true });
    const location = readonly && !existsSync(file) ? ":memory:" : file;
    database = new Database(location, { timeout: BUSY_TIMEOUT_MS });
    if (schemaVersion(database, migrations) < migrations.length) migrate(database, migrations);
    // A result leaves the queue once it is stored, so a commit must survive a power cut.
    database.pragma("synchronous = FULL");
    database.pragma(`query_only = ${readonly}`);
    return database;
  } catch (error) {
    database?.close();
    throw new EnvironmentError(`Cannot open the store ${file}: ${messageOf(error)}`, {
      cause: error,
    });
  }
}

function schemaVersion(database: Database.Database, migrations: readonly string[]): number {
  const version = Number(database.pragma("user_version", { simple: true }));
  if (version > migrations.length) {
    throw new Error(
      `it has schema version ${version}, and this tpucheck knows up to ${migrations.length}. ` +
        "Upgrade tpucheck, or choose another --data.",
    );
  }
  return version;
}

function migrate(database: Database.Database, migrations: readonly string[]): void {
  useWriteAheadLog(database);
  database.function("deflate", (text: string) => deflateRawSync(text));
  database
    .transaction(() => {
      // Read again under the lock: another process may have migrated meanwhile.
      for (const step of migrations.slice(schemaVersion(database, migrations))) database.exec(step);
      database.pragma(`user_version = ${migrations.length}`);
    })
    .immediate();
}

/** SQLite skips its busy handler when two processes change the journal mode at once. */
function useWriteAheadLog(database: Database.Database): void {
  const deadline = Date.now() + BUSY_TIMEOUT_MS;
  for (;;) {
    try {
      database.pragma("journal_mode = WAL");
      return;
    } catch (error) {
      if (!isBusy(error) || Date.now() > deadline) throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
    }
  }
}
