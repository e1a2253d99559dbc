import type { Result, Run } from "./protocol/results.js";
import { reading } from "./store/reading.js";
import { Store } from "./store/store.js";
import { checkModels } from "./sweep/check.js";
import { CheckOptions, DEFAULT_DATA, parseOptions, RunOptions } from "./sweep/options.js";
import { type SweepHooks, type SweepOutcome, startRun } from "./sweep/start.js";

export { EnvironmentError, UsageError } from "./protocol/errors.js";
export type { CellResult, Result as ModelResult, Run } from "./protocol/results.js";
export type { CheckOptions, RunOptions };

export interface Hooks {
  /** Aborting ends the run as `partial`, and still publishes it. */
  signal?: AbortSignal;
  /** Receives each line of set-up and waiting. The default prints nothing. */
  log?(line: string): void;
  /** Called as each model or operator ends. */
  onResult?(result: Result): void;
}

export interface RunResult {
  run: Run;
  /** The path of each report's index.html. */
  reports: { coverage: string; performance?: string };
}

export interface CheckResult extends RunResult {
  /** As for `tpucheck check`: 0 passed, 1 failed, 3 could not judge. */
  exitCode: 0 | 1 | 3;
  /** The reasons for it, as the command prints them. */
  lines: string[];
}

function sweepHooks({ signal, log, onResult }: Hooks): SweepHooks {
  return { signal: signal ?? new AbortController().signal, log: log ?? (() => {}), onResult };
}

function settled({ run, reports, interruption }: SweepOutcome, { signal }: Hooks): RunResult {
  if (interruption !== undefined && !signal?.aborted) throw interruption;
  return { run, reports };
}

/** What `tpucheck run` does. Rejects with a UsageError or an EnvironmentError. */
export async function run(options: RunOptions = {}, hooks: Hooks = {}): Promise<RunResult> {
  const valid = parseOptions(RunOptions, options, "options");
  return settled(await startRun(valid, sweepHooks(hooks)), hooks);
}

/** What `tpucheck check` does. A failing model is an `exitCode`, not a rejection. */
export async function check(options: CheckOptions, hooks: Hooks = {}): Promise<CheckResult> {
  const valid = parseOptions(CheckOptions, options, "options");
  const outcome = await checkModels(valid, sweepHooks(hooks));
  return { ...settled(outcome, hooks), ...outcome.verdict };
}

/** The stored runs, newest first. */
export function listRuns(options: { data?: string } = {}): Promise<Run[]> {
  return reading(options.data ?? DEFAULT_DATA, (store) => store.listRuns());
}

/** A stored run's results, one model or operator at a time. Takes an id, a unique prefix or `latest`. */
export async function* readResults(
  runId: string,
  options: { data?: string } = {},
): AsyncIterable<Result> {
  const store = Store.open(options.data ?? DEFAULT_DATA, { readonly: true });
  try {
    yield* store.selectedResults(store.resolveRun(runId).id);
  } finally {
    store.close();
  }
}
