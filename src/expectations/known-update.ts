import { existsSync, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import writeFileAtomic from "write-file-atomic";
import { groupBy } from "../lib/group.js";
import { oneLine } from "../lib/text.js";
import { plannedCells } from "../protocol/cells.js";
import { EnvironmentError, messageOf } from "../protocol/errors.js";
import type { CellResult, Result } from "../protocol/results.js";
import {
  BACKENDS,
  type Backend,
  type CellKey,
  cellId,
  FAIL_REASONS,
  MODES,
  type Mode,
  PRECISIONS,
  type Precision,
} from "../protocol/vocabulary.js";
import {
  DEFAULT_VARIANT,
  DEFAULT_WORKLOAD,
  DTYPES,
  dtypeOf,
  workloadId,
} from "../protocol/workloads.js";
import { faultsOf } from "./causes.js";
import {
  coversCell,
  coversFault,
  coversModel,
  excuseFor,
  type KnownFailure,
  readKnownFailuresFile,
} from "./known-failures.js";

export interface KnownUpdate {
  failures: KnownFailure[];
  /** Counts of cells. */
  added: number;
  removed: number;
}

type Conditions = Pick<
  KnownFailure,
  "workload" | "dtype" | "ranks" | "parallel" | "variant" | "modes" | "precisions"
>;

/** Conditions that cover exactly these cells: modes that share their precisions go together. */
function conditionsFor(cells: readonly CellKey[]): Conditions[] {
  const byMode = groupBy(cells, (cell) => `${workloadId(cell)} ${cell.variant} ${cell.mode}`).map(
    (group) => ({ ...group[0], levels: group.map((cell) => cell.precision) }),
  );
  return groupBy(byMode, (row) => `${workloadId(row)} ${row.variant} ${row.levels}`).map(
    (group) => {
      const [{ workload, dtype, ranks, parallel, variant, levels }] = group;
      const modes: Mode[] = group.map((row) => row.mode);
      const precisions: Precision[] = levels;
      return {
        workload: workload === DEFAULT_WORKLOAD ? undefined : workload,
        dtype: dtype === dtypeOf({ workload }) ? undefined : dtype,
        ranks,
        parallel,
        variant: variant === DEFAULT_VARIANT ? undefined : variant,
        modes: modes.length === MODES.length ? undefined : modes,
        precisions: precisions.length === PRECISIONS.length ? undefined : precisions,
      };
    },
  );
}

function cellsOf(entry: KnownFailure, ranks: number | undefined): CellKey[] {
  const workloads = [entry.workload ?? DEFAULT_WORKLOAD];
  const all = plannedCells({
    workloads,
    dtypes: [...DTYPES],
    ranks,
    parallel: entry.parallel && [entry.parallel],
    modes: [...MODES],
    precisions: [...PRECISIONS],
  });
  return all.filter((cell) => coversCell(entry, cell));
}

function sameCell(a: CellKey, b: CellKey): boolean {
  return a.variant === b.variant && a.mode === b.mode && a.precision === b.precision;
}

/** The entry without `stale`. What this run did not judge stays listed, the other backend too. */
function narrow(entry: KnownFailure, stale: readonly CellKey[], backend: Backend): KnownFailure[] {
  const all = cellsOf(entry, stale[0]?.ranks);
  const left = all.filter((cell) => !stale.some((other) => sameCell(cell, other)));
  const { model, failure, op, samples, reason } = entry;
  const others = entry.backend ? [] : BACKENDS.filter((other) => other !== backend);
  return [
    ...conditionsFor(left).map((where) => ({
      model,
      backend,
      ...where,
      failure,
      op,
      samples,
      reason,
    })),
    ...others.map((other) => ({ ...entry, backend: other })),
  ];
}

function newEntries(
  result: Result,
  cells: readonly CellResult[],
  backend: Backend,
  givenReason: string | undefined,
): KnownFailure[] {
  const rows = cells.flatMap((cell) =>
    groupBy(faultsOf(cell, result), ({ reason, op }) => `${reason} ${op}`).map((group) => ({
      ...group[0],
      cell,
      samples: group[0].kind && group.flatMap(({ kind }) => kind ?? []),
    })),
  );
  return groupBy(rows, (row) => `${row.reason} ${row.op} ${row.samples}`).flatMap((group) => {
    const first = group.find(({ cell }) => cellId(cell) === result.blame?.cell) ?? group[0];
    const { op, samples, message = "" } = first;
    const failure = FAIL_REASONS.find((each) => each === first.reason);
    const reason = givenReason ?? (oneLine(message, 200) || "It fails.");
    return conditionsFor(group.map(({ cell }) => cell)).map((where) => ({
      ...{ model: result.id, backend, ...where },
      // Which samples reach a missing operator says nothing.
      ...{ failure, op, samples: op ? undefined : samples, reason },
    }));
  });
}

/** Brings the list into line with a run: its failures are listed, and its passes are not. */
export function updateKnownFailures(
  known: readonly KnownFailure[],
  results: Iterable<Result>,
  backend: Backend,
  reason?: string,
): KnownUpdate {
  const update: KnownUpdate = { failures: [...known], added: 0, removed: 0 };
  for (const result of results) {
    const entries = update.failures.filter((entry) => coversModel(entry, result, backend));
    const unlisted = result.cells.filter(
      (cell) => cell.status === "fail" && !excuseFor(entries, cell, result),
    );
    for (const entry of entries) {
      const isMended = (cell: CellResult): boolean =>
        cell.status === "pass" ||
        (cell.status === "fail" && !faultsOf(cell, result).some((f) => coversFault(entry, f)));
      const stale = result.cells.filter(
        (cell) => coversCell(entry, cell) && (isMended(cell) || unlisted.includes(cell)),
      );
      if (stale.length === 0) continue;
      update.failures.splice(update.failures.indexOf(entry), 1, ...narrow(entry, stale, backend));
      update.removed += stale.length;
    }
    update.failures.push(...newEntries(result, unlisted, backend, reason));
    update.added += unlisted.length;
  }
  return update;
}

/** Makes the file if there is none, and leaves it untouched if nothing changes. */
export function updateKnownFailuresFile(
  file: string,
  results: Iterable<Result>,
  backend: Backend,
  reason?: string,
): KnownUpdate {
  const old = existsSync(file) ? readKnownFailuresFile(file) : undefined;
  const update = updateKnownFailures(old?.failures ?? [], results, backend, reason);
  if (old && update.added + update.removed === 0) return update;

  const content = { ...old, formatVersion: 1, failures: update.failures };
  try {
    mkdirSync(dirname(file), { recursive: true });
    writeFileAtomic.sync(file, `${JSON.stringify(content, null, 2)}\n`);
  } catch (cause) {
    throw new EnvironmentError(`Cannot write ${file}: ${messageOf(cause)}`, { cause });
  }
  return update;
}
