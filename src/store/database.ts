import { existsSync, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { deflateRawSync } from "node:zlib";
import { EnvironmentError, messageOf } from "../protocol/errors.js";
import { Database } from "./sqlite.js";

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

const UNTOUCHED = "It was left as it is; choose another --data.";
export const DAMAGED = `it is damaged, or is no SQLite file. ${UNTOUCHED}`;

/** SQLite's own finding, or zlib's in a result. */
export function isDamage(error: unknown): boolean {
  const code = error instanceof Error && "code" in error ? String(error.code) : "";
  return /^SQLITE_(CORRUPT|NOTADB)|^Z_(DATA|BUF)_ERROR/.test(code);
}

/** A reader of a store that does not exist sees an empty one, and creates nothing. */
export function openDatabase(
  file: string,
  readonly: boolean,
  migrations: readonly string[] = MIGRATIONS,
): Database {
  let database: Database | undefined;
  try {
    if (!readonly) mkdirSync(dirname(file), { recursive: true });
    const location = readonly && !existsSync(file) ? ":memory:" : file;
    database = new Database(location, { timeout: BUSY_TIMEOUT_MS });
    const isCurrent = schemaVersion(database, migrations) === migrations.length;
    // Writing to a damaged file can destroy what could still be saved from it.
    if (!readonly || !isCurrent) requireWhole(database);
    if (!isCurrent) migrate(database, migrations);
    // A result leaves the queue once it is stored, so a commit must survive a power cut.
    database.pragma("synchronous = FULL");
    database.pragma(`query_only = ${readonly}`);
    return database;
  } catch (error) {
    database?.close();
    const cause = isDamage(error) ? DAMAGED : messageOf(error);
    throw new EnvironmentError(`Cannot open the store ${file}: ${cause}`, { cause: error });
  }
}

function requireWhole(database: Database): void {
  if (database.pragma("quick_check(1)", { simple: true }) !== "ok") throw new Error(DAMAGED);
}

function schemaVersion(database: Database, migrations: readonly string[]): number {
  // In one query, since another process may be migrating.
  const { version, tables, ours } = database
    .prepare(
      `SELECT user_version AS version, (SELECT count(*) FROM sqlite_schema) AS tables,
              (SELECT count(*) FROM sqlite_schema WHERE name = 'artifact_uses') AS ours
       FROM pragma_user_version`,
    )
    .get() as Record<"version" | "tables" | "ours", number>;
  if (tables > 0 && !ours) throw new Error(`it is another program's database. ${UNTOUCHED}`);
  if (version > migrations.length) {
    throw new Error(
      `it has schema version ${version}, and this tpucheck knows up to ${migrations.length}. ` +
        "Upgrade tpucheck, or choose another --data.",
    );
  }
  return version;
}

function migrate(database: Database, migrations: readonly string[]): void {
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
function useWriteAheadLog(database: Database): void {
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
