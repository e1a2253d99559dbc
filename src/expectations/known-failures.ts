import { existsSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { z } from "zod";
import { parseEditedJson, parsePart } from "../lib/json-file.js";
import { oneLine, plainPath } from "../lib/text.js";
import { messageOf, UsageError } from "../protocol/errors.js";
import { operatorName } from "../protocol/operators.js";
import type { CellResult, Result } from "../protocol/results.js";
import {
  Backend,
  type CellKey,
  Dtype,
  FAIL_REASONS,
  Mode,
  Parallelism,
  Precision,
  Ranks,
  SampleKind,
  Workload,
} from "../protocol/vocabulary.js";
import { DEFAULT_WORKLOAD, workloadId } from "../protocol/workloads.js";
import { type Fault, faultsOf } from "./causes.js";

export const BUILT_IN_KNOWN_FAILURES = fileURLToPath(
  new URL("../../models/known-failures.json", import.meta.url),
);

/** Strict, because a misspelt condition would excuse more than was meant. */
export const KnownFailure = z.strictObject({
  model: z.string().trim().min(1).describe("The id or key of a model or an operator."),
  backend: Backend.optional().describe("Default: both."),
  workload: Workload.optional().describe("Default: forward."),
  dtype: Dtype.optional().describe("Default: the workload's own, which is float32."),
  ranks: Ranks.optional().describe("With `parallel`. Default: any number."),
  parallel: Parallelism.optional().describe("Default: none, which is one rank."),
  variant: z.string().optional().describe("Default: all."),
  modes: z.array(Mode).min(1).optional().describe("Default: all."),
  precisions: z.array(Precision).min(1).optional().describe("Default: all."),
  failure: z.enum(FAIL_REASONS).optional().describe("How the cell fails. Default: in any way."),
  op: z.string().trim().min(1).optional().describe("The operator at fault. Default: any."),
  samples: z.array(SampleKind).min(1).optional().describe("Of an operator. Default: all kinds."),
  reason: z.string().trim().min(1).describe("Why the failure is accepted."),
});
export type KnownFailure = z.infer<typeof KnownFailure>;

export const KnownFailuresFile = z.strictObject({
  $schema: z.string().optional(),
  formatVersion: z.literal(1),
  failures: z.array(KnownFailure),
});
export type KnownFailuresFile = z.infer<typeof KnownFailuresFile>;

export function readKnownFailuresFile(file: string): KnownFailuresFile {
  try {
    return parsePart(
      KnownFailuresFile,
      parseEditedJson(readFileSync(file), { disallowComments: true }),
    );
  } catch (cause) {
    const message = `Cannot read the known failures in ${file}: ${messageOf(cause)}`;
    throw new UsageError(oneLine(message, 600), { cause });
  }
}

/** A user's file takes the place of the built-in one. */
export function loadKnownFailures(file = BUILT_IN_KNOWN_FAILURES): KnownFailure[] {
  if (file === BUILT_IN_KNOWN_FAILURES && !existsSync(file)) return [];
  return readKnownFailuresFile(file).failures;
}

export function coversModel(
  entry: KnownFailure,
  model: Pick<Result, "id" | "key">,
  backend: Backend,
): boolean {
  if (entry.backend && entry.backend !== backend) return false;
  return entry.model === model.key || plainPath(entry.model) === plainPath(model.id);
}

export function coversCell(entry: KnownFailure, cell: CellKey): boolean {
  const { workload = DEFAULT_WORKLOAD, ranks = cell.ranks } = entry;
  return (
    workloadId({ ...entry, workload, ranks }) === workloadId(cell) &&
    (entry.variant ?? cell.variant) === cell.variant &&
    (entry.modes?.includes(cell.mode) ?? true) &&
    (entry.precisions?.includes(cell.precision) ?? true)
  );
}

export function coversFault(entry: KnownFailure, { reason, op, kind }: Fault): boolean {
  return (
    (entry.failure ?? reason) === reason &&
    (!entry.op || operatorName(entry.op) === op) &&
    (entry.samples?.some((each) => each === kind) ?? true)
  );
}

/** The entry that excuses a failing cell. Between them, the entries must cover each of its faults. */
export function excuseFor(
  entries: readonly KnownFailure[],
  cell: CellResult,
  result: Result,
): KnownFailure | undefined {
  const fitting = entries.filter((entry) => coversCell(entry, cell));
  const closestFirst = fitting.toSorted((a, b) => Number(!a.op) - Number(!b.op));
  const excuses = faultsOf(cell, result).map((fault) =>
    closestFirst.find((entry) => coversFault(entry, fault)),
  );
  return excuses.every(Boolean) ? excuses[0] : undefined;
}

/** Labels listed cells. No status changes: a known failure still counts as a failure. */
export function markKnownFailures(
  result: Result,
  known: readonly KnownFailure[],
  backend: Backend,
): Result {
  const entries = known.filter((entry) => coversModel(entry, result, backend));
  // A reused result may carry the labels of an older list.
  const cells = result.cells.map(({ knownFailure: _stale, ...cell }) => {
    const listed =
      cell.status === "pass" ? entries.find((entry) => coversCell(entry, cell)) : undefined;
    const match = cell.status === "fail" ? excuseFor(entries, cell, result) : listed;
    return match ? { ...cell, knownFailure: match.reason } : cell;
  });
  return { ...result, cells };
}
