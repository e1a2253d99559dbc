import { z } from "zod";
import { oneLine } from "../lib/text.js";
import { type CheckName, SELECTED_CHECKS, unjudgedResult } from "../protocol/checks.js";
import { Conditions } from "../protocol/conditions.js";
import { InputSettings } from "../protocol/job.js";
import { ModelPerformance, TpuCompile } from "../protocol/performance.js";
import type { Result, Run } from "../protocol/results.js";
import { Slice } from "../protocol/results.js";
import { describeSlice } from "../protocol/slice.js";
import { Backend, CellKey, cellId, Reason, Status } from "../protocol/vocabulary.js";
import { type Dtype, dtypeOf } from "../protocol/workloads.js";
import { stateOf } from "../store/run-lock.js";
import type { Store } from "../store/store.js";
import type { ModelSnapshot, RunHeader } from "./snapshot.js";
import type { ModelTimings } from "./timings.js";

/** The version of coverage.json and performance.json. */
export const FORMAT_VERSION = 1;

/* The schemas below ask only for what a comparison reads, so a trimmed report still serves. */

export const ComparedRun = z.object({
  id: z.string(),
  backend: Backend,
  startedAt: z.string().optional(),
  settings: z.object({ inputs: InputSettings }).optional(),
  conditions: Conditions.optional(),
});

export const ComparedModel = z.object({
  id: z.string(),
  key: z.string(),
  status: Status,
  reason: Reason.nullish(),
  message: z.string().nullish(),
  revision: z.string().nullish(),
  slice: Slice.optional(),
  graph: z.object({ sha256: z.string() }).nullish(),
  blame: z.object({ summary: z.string() }).nullish(),
  noResult: z.boolean().optional(),
  cells: z.array(
    CellKey.extend({
      status: Status,
      reason: Reason.nullish(),
      error: z.number().nullish(),
      limit: z.number().nullish(),
      knownFailure: z.string().optional(),
      flaky: z.boolean().optional(),
      samples: z
        .object({ faults: z.array(z.object({ kind: z.string(), reason: Reason })) })
        .optional(),
    }),
  ),
});

export const TimedModel = ModelPerformance.partial({ shape: true, dtype: true }).extend({
  id: z.string(),
  key: z.string(),
  revision: z.string().optional(),
  reused: z.boolean(),
  tpuCompile: z.array(TpuCompile),
});
export type TimedModel = z.infer<typeof TimedModel>;

export type PlannedResult = Result & { noResult?: boolean };

const MESSAGE_LENGTH = 240;

/** One result for each planned subject. One that has none yet is `lost`, never left out. */
export function* plannedResults(
  store: Store,
  run: Run,
  check: CheckName = "model",
): Iterable<PlannedResult> {
  const message =
    stateOf(store.dataDir, run) === "running"
      ? `No result yet: the run had not reached this ${check}.`
      : `No result: the run stopped before this ${check} ended.`;
  const results = store.results(run.id, check)[Symbol.iterator]();
  let next = results.next();
  for (const subject of store.plan(run.id, check)) {
    if (!next.done && next.value.key === subject.key) {
      yield next.value;
      next = results.next();
      continue;
    }
    const job = { subject, settings: run.settings };
    const lost = unjudgedResult(job, { status: "error", reason: "lost" }, "queue", message);
    yield { ...lost, noResult: true };
  }
}

/** The models, then the operators. */
export function* selectedResults(store: Store, run: Run): Iterable<PlannedResult> {
  for (const check of SELECTED_CHECKS) yield* plannedResults(store, run, check);
}

export function headerOf(run: z.infer<typeof ComparedRun>): RunHeader {
  const { id, backend, startedAt, conditions } = run;
  return { id, backend, startedAt, inputs: run.settings?.inputs, conditions };
}

/** A large run repeats a few cell ids a million times; they share one string each. */
const CELL_IDS = new Map<string, string>();

function sharedId(cell: CellKey): string {
  const id = cellId(cell);
  if (!CELL_IDS.has(id)) CELL_IDS.set(id, id);
  return CELL_IDS.get(id) ?? id;
}

export function snapshotOfModel(model: z.infer<typeof ComparedModel>): ModelSnapshot {
  return {
    id: model.id,
    key: model.key,
    status: model.status,
    reason: model.reason ?? undefined,
    message: model.message ? oneLine(model.message, MESSAGE_LENGTH) : undefined,
    revision: model.revision ?? undefined,
    slice: model.slice && describeSlice(model.slice),
    graph: model.graph?.sha256,
    blame: model.blame ? oneLine(model.blame.summary, MESSAGE_LENGTH) : undefined,
    noResult: model.noResult,
    cells: model.cells.map((cell) => ({
      id: sharedId(cell),
      status: cell.status,
      reason: cell.reason ?? undefined,
      error: cell.error ?? undefined,
      limit: cell.limit ?? undefined,
      known: cell.knownFailure === undefined ? undefined : true,
      flaky: cell.flaky || undefined,
      faults: cell.samples?.faults.map(({ kind, reason }) => `${kind} ${reason}`),
    })),
  };
}

/** The timings of the cells that passed, and the compiler's estimates. Nothing if it has neither. */
export function timedModel(result: Result): TimedModel | undefined {
  const passed = new Set(result.cells.filter((cell) => cell.status === "pass").map(cellId));
  const cells = (result.performance?.cells ?? [])
    .filter((cell) => passed.has(cellId(cell)))
    .map((cell) => ({ ...cell, dtype: dtypeOf(cell) as Dtype }));
  const tpuCompile = result.tpuCompile.filter(
    (target) => target.estimates || target.hbmBytes !== undefined,
  );
  if (cells.length + tpuCompile.length + (result.performance?.untimed?.length ?? 0) === 0) {
    return undefined;
  }
  const { id, key, revision, reused } = result;
  return { id, key, revision, reused, ...result.performance, cells, tpuCompile };
}

export function timingsOfModel(model: TimedModel): ModelTimings {
  const { id, key, revision, shape, dtype, cpuBaselineMs } = model;
  return {
    id,
    key,
    revision,
    input: `${shape} ${dtype}`,
    cpuBaselineMs,
    cells: model.cells.map((cell) => ({
      id: sharedId(cell),
      medianMs: cell.steady.medianMs,
      spreadMs: cell.steady.spreadMs,
      samples: cell.steady.samplesMs.length,
      recompilations: cell.steady.recompilations,
      firstMs: cell.first.totalMs,
      compilations: cell.first.compilations,
      shapeCompilations: cell.shapeChange?.compilations,
    })),
    targets: model.tpuCompile.map((target) => ({
      id: `${target.target} ${target.workload} ${target.shape} ${target.dtype}`,
      hbmBytes: target.hbmBytes,
      flops: target.estimates?.flops,
    })),
  };
}
