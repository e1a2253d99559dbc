import { join, resolve } from "node:path";
import { deflateRawSync, inflateRawSync } from "node:zlib";
import type { Database, Statement } from "better-sqlite3";
import { type CheckName, checkOf, SELECTED_CHECKS } from "../protocol/checks.js";
import { EnvironmentError, messageOf, UsageError } from "../protocol/errors.js";
import type { Subject } from "../protocol/job.js";
import type { Attempt, Result, Run } from "../protocol/results.js";
import { cellId, type Reason, type Status } from "../protocol/vocabulary.js";
import { Artifacts } from "./artifacts.js";
import { openDatabase } from "./database.js";

type ResultSummary = Pick<Result, "key" | "status" | "reason">;

/** The part of a result that is kept uncompressed, so that histories are cheap to read. */
interface Brief {
  revision?: string;
  slice?: Result["slice"];
  awaitsTimings?: boolean;
  /** Absent where the result was reused. */
  workMs?: number;
  /** Steady timings by `cellId`. */
  timings: Record<string, { medianMs: number; spreadMs: number }>;
}

type HistoryEntry = Omit<Brief, "workMs"> &
  Pick<Run, "startedAt" | "backend"> &
  Pick<Result, "status" | "reason"> & { runId: string };

type Row<T> = Omit<T, "reason"> & { reason: Reason | null };

const PAGE_SIZE = 100;
const AWAITS_TIMINGS = "brief ->> 'awaitsTimings'";
const PLANNED = "plan CROSS JOIN results USING (run_id, key) WHERE run_id = ? AND check_name = ?";

/** Runs, their plans and their results. Any number of processes may have it open. */
export class Store {
  readonly artifacts: Artifacts;
  private readonly statements = new Map<string, Statement>();

  private constructor(
    readonly dataDir: string,
    private readonly database: Database,
  ) {
    this.artifacts = new Artifacts(join(dataDir, "artifacts"));
  }

  static open(dataDir: string, options: { readonly?: boolean } = {}): Store {
    const root = resolve(dataDir);
    return new Store(root, openDatabase(join(root, "store.sqlite"), options.readonly ?? false));
  }

  createRun(run: Run, plan: readonly Subject[]): void {
    this.write(() => {
      this.sql("INSERT INTO runs VALUES (?, ?, ?)").run(run.id, run.startedAt, JSON.stringify(run));
      const insert = this.sql(
        "INSERT INTO plan (run_id, position, key, subject, check_name) VALUES (?, ?, ?, ?, ?)",
      );
      for (const [position, subject] of plan.entries()) {
        insert.run(run.id, position, subject.key, JSON.stringify(subject), checkOf(subject));
      }
    });
  }

  updateRun(run: Run): void {
    this.write(() =>
      this.sql("UPDATE runs SET run = ? WHERE id = ?").run(JSON.stringify(run), run.id),
    );
  }

  /** The first result for a planned subject stands. Returns false for any later one. */
  saveResult(runId: string, result: Result): boolean {
    const compressed = deflateRawSync(JSON.stringify(result), { level: 1 });
    const brief = JSON.stringify(briefOf(result));
    return this.write(() => {
      const { changes } = this.sql(
        "INSERT INTO results VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
      ).run(runId, result.key, result.status, result.reason ?? null, brief, compressed);
      if (changes === 0) return false;
      const use = this.sql("INSERT OR IGNORE INTO artifact_uses VALUES (?, ?)");
      for (const artifact of result.artifacts) use.run(runId, artifact.sha256);
      return true;
    });
  }

  /** Puts `subject` in the place of one that has no result yet. False if its key is taken. */
  rename(runId: string, key: string, subject: Subject): boolean {
    const update = this.sql(
      "UPDATE OR IGNORE plan SET key = ?, subject = ? WHERE run_id = ? AND key = ?",
    );
    return this.write(
      () => update.run(subject.key, JSON.stringify(subject), runId, key).changes > 0,
    );
  }

  /** Makes each subject that was lost, or never timed, pending again, with all its tries ahead. */
  reopenLost(runId: string): void {
    const lost = `FROM results WHERE run_id = @runId AND (reason = 'lost' OR ${AWAITS_TIMINGS})`;
    const reset = `UPDATE plan SET attempts = '[]' WHERE run_id = @runId AND key IN (SELECT key ${lost})`;
    this.write(() => {
      for (const query of [reset, `DELETE ${lost}`]) this.sql(query).run({ runId });
    });
  }

  awaitsTimings(runId: string): boolean {
    return !!this.sql(`SELECT 1 FROM results WHERE run_id = ? AND ${AWAITS_TIMINGS}`).get(runId);
  }

  countLost(runId: string, checks: readonly CheckName[] = ["model"]): number {
    const query = this.sql<number>(`SELECT count(*) FROM ${PLANNED} AND reason = 'lost'`).pluck();
    return checks.reduce((sum, check) => sum + (query.get(runId, check) ?? 0), 0);
  }

  /** Remembers the attempts at a subject that has no result yet, for whoever resumes the run. */
  saveAttempts(runId: string, key: string, attempts: readonly Attempt[]): void {
    const update = this.sql("UPDATE plan SET attempts = ? WHERE run_id = ? AND key = ?");
    this.write(() => update.run(JSON.stringify(attempts), runId, key));
  }

  attempts(runId: string, key: string): Attempt[] {
    const query = "SELECT attempts FROM plan WHERE run_id = ? AND key = ?";
    return this.documents<Attempt[]>(query, runId, key)[0] ?? [];
  }

  getRun(id: string): Run | undefined {
    return this.documents<Run>("SELECT run FROM runs WHERE id = ?", id)[0];
  }

  /** Newest first. */
  listRuns(): Run[] {
    return this.documents<Run>("SELECT run FROM runs ORDER BY started_at DESC, rowid DESC");
  }

  /** Takes an id, a unique prefix of one, or `latest`. */
  resolveRun(reference = "latest"): Run {
    const exact = this.getRun(reference);
    if (exact) return exact;
    const runs = this.listRuns();
    const [match, rival] =
      reference === "latest"
        ? runs.slice(0, 1)
        : runs.filter((run) => reference !== "" && run.id.startsWith(reference));
    const name = JSON.stringify(reference);
    if (runs.length === 0) throw new UsageError(`The store ${this.dataDir} has no runs.`);
    if (!match) throw new UsageError(`The store ${this.dataDir} has no run ${name}.`);
    if (rival) throw new UsageError(`${name} matches several runs: ${match.id}, ${rival.id}.`);
    return match;
  }

  plan(runId: string, check: CheckName = "model"): Subject[] {
    const query = "SELECT subject FROM plan WHERE run_id = ? AND check_name = ? ORDER BY position";
    return this.documents(query, runId, check);
  }

  /** The planned subjects of every check that have no result yet, in plan order. */
  pending(runId: string): Subject[] {
    return this.documents(
      `SELECT subject FROM plan LEFT JOIN results USING (run_id, key)
       WHERE run_id = ? AND status IS NULL ORDER BY position`,
      runId,
    );
  }

  /** In plan order. Read a page at a time, so the store stays usable during the loop. */
  *results(runId: string, check: CheckName = "model"): Iterable<Result> {
    const query = this.sql<{ position: number; result: Buffer }>(
      `SELECT position, result FROM ${PLANNED} AND position > ? ORDER BY position LIMIT ${PAGE_SIZE}`,
    );
    for (let after: number | undefined = -1; after !== undefined; ) {
      const page = query.all(runId, check, after);
      for (const row of page) yield decompress(row.result);
      after = page.at(-1)?.position;
    }
  }

  /** The models' results, then the operators'. */
  *selectedResults(runId: string): Iterable<Result> {
    for (const check of SELECTED_CHECKS) yield* this.results(runId, check);
  }

  result(runId: string, key: string): Result | undefined {
    const query = "SELECT result FROM results WHERE run_id = ? AND key = ?";
    const row = this.sql<{ result: Buffer }>(query).get(runId, key);
    return row && decompress(row.result);
  }

  summaries(runId: string, check: CheckName = "model"): ResultSummary[] {
    return this.sql<Row<ResultSummary>>(
      `SELECT key, status, reason FROM ${PLANNED} ORDER BY position`,
    )
      .all(runId, check)
      .map((row) => ({ ...row, reason: row.reason ?? undefined }));
  }

  /** By `wholeStatus`. */
  counts(runId: string, checks: readonly CheckName[] = ["model"]): Record<Status, number> {
    const counts = { pass: 0, fail: 0, error: 0, skip: 0 };
    const query = this.sql<{ status: Status; models: number }>(
      `SELECT status, count(*) AS models FROM ${PLANNED} GROUP BY status`,
    );
    for (const { status, models } of checks.flatMap((check) => query.all(runId, check)))
      counts[status] += models;
    const slices = checks.includes("model") ? this.passingSlices(runId) : 0;
    return { ...counts, pass: counts.pass - slices, skip: counts.skip + slices };
  }

  /** Only a run that asked for slices has its briefs read. */
  private passingSlices(runId: string): number {
    const query = this.sql<{ slices: number }>(
      `SELECT count(*) AS slices FROM runs CROSS JOIN results ON run_id = id
       WHERE id = ? AND run ->> '$.settings.slice' AND status = 'pass' AND brief ->> 'slice' NOTNULL`,
    );
    return query.get(runId)?.slices ?? 0;
  }

  /** How long each selected subject took, where it took any time. */
  workTimes(runId: string): { key: string; workMs: number }[] {
    const query = this.sql<{ key: string; workMs: number }>(
      `SELECT key, brief ->> 'workMs' AS workMs FROM ${PLANNED} AND workMs > 0`,
    );
    return SELECTED_CHECKS.flatMap((check) => query.all(runId, check));
  }

  /** One model over all runs, newest first. `result` gives the whole of an entry. */
  history(key: string, limit: number): HistoryEntry[] {
    return this.sql<Row<Omit<HistoryEntry, keyof Brief>> & { brief: string }>(
      `SELECT run_id AS runId, started_at AS startedAt, run ->> 'backend' AS backend,
              status, reason, brief
       FROM results JOIN runs ON runs.id = run_id
       WHERE key = ? ORDER BY started_at DESC, runs.rowid DESC LIMIT ?`,
    )
      .all(key, limit)
      .map(({ brief, ...row }) => {
        const { workMs: _forEstimates, ...shown } = JSON.parse(brief) as Brief;
        return { ...row, reason: row.reason ?? undefined, ...shown };
      });
  }

  /** Removes artifacts that only runs older than `cutoff` use. The newest run keeps its own. */
  pruneArtifacts(cutoff: Date): Promise<number> {
    const kept = this.sql<string>(
      `SELECT DISTINCT sha256 FROM runs CROSS JOIN artifact_uses ON runs.id = run_id
       WHERE started_at >= min(?, (SELECT max(started_at) FROM runs))
          OR run ->> 'state' = 'running'`,
    );
    return this.artifacts.prune(cutoff, new Set(kept.pluck().all(cutoff.toISOString())));
  }

  /** Commits all of `change` or none of it. Calls may nest. */
  write<T>(change: () => T): T {
    try {
      return this.database.transaction(change).immediate();
    } catch (error) {
      if (error instanceof EnvironmentError || error instanceof UsageError) throw error;
      throw new EnvironmentError(`Cannot write to the store ${this.dataDir}: ${messageOf(error)}`, {
        cause: error,
      });
    }
  }

  close(): void {
    this.database.close();
  }

  private documents<T>(query: string, ...parameters: string[]): T[] {
    const rows = this.sql<string>(query)
      .pluck()
      .all(...parameters);
    return rows.map((json) => JSON.parse(json) as T);
  }

  private sql<Columns>(query: string): Statement<unknown[], Columns> {
    const statement = this.statements.get(query) ?? this.database.prepare(query);
    this.statements.set(query, statement);
    return statement as Statement<unknown[], Columns>;
  }
}

function decompress(compressed: Buffer): Result {
  return JSON.parse(inflateRawSync(compressed).toString()) as Result;
}

function briefOf(result: Result): Brief {
  const timings: Brief["timings"] = {};
  for (const cell of result.performance?.cells ?? []) {
    timings[cellId(cell)] = {
      medianMs: cell.steady.medianMs,
      spreadMs: cell.steady.spreadMs,
    };
  }
  const { revision, slice, awaitsTimings } = result;
  const workMs = result.reused ? undefined : result.durationMs;
  return { revision, slice, awaitsTimings, workMs, timings };
}
