import type { Job, JobSettings } from "./job.js";
import type { CellResult, ModelResult } from "./results.js";
import type { CellKey, Stage, Status, Unjudged, Workload } from "./vocabulary.js";

/** Variants have fixed names, so that a plan is known before any model is loaded. */
const VARIANTS: Record<Workload, readonly string[]> = {
  forward: ["default"],
  train: ["default"],
  generate: ["default"],
  shapes: ["single", "odd", "long", "dynamic"],
  bfloat16: ["default"],
};

export function plannedCells(
  settings: Pick<JobSettings, "workloads" | "modes" | "precisions">,
): CellKey[] {
  return settings.workloads.flatMap((workload) =>
    VARIANTS[workload].flatMap((variant) =>
      settings.modes.flatMap((mode) =>
        settings.precisions.map((precision) => ({ workload, variant, mode, precision })),
      ),
    ),
  );
}

/**
 * The CPU plugin could not run it, so nobody knows what a TPU would do. The `dynamic` variant is
 * never attempted there.
 */
export function isBlocked(cell: Pick<CellResult, "reason" | "variant">): boolean {
  return cell.reason === "backend-limit" && cell.variant !== "dynamic";
}

type ModelVerdict = Pick<ModelResult, "status" | "reason" | "stage" | "message">;

/** A model takes the verdict of its gravest cell. A blocked one outranks a pass. */
export function modelVerdict(
  cells: readonly (ModelVerdict & Pick<CellKey, "variant">)[],
): ModelVerdict {
  const first = (status: Status): ModelVerdict | undefined =>
    cells.find((cell) => cell.status === status);
  const cell =
    first("fail") ?? first("error") ?? cells.find(isBlocked) ?? first("pass") ?? cells[0];
  if (!cell)
    return { status: "error", reason: "lost", stage: "queue", message: "No cell has a result." };
  const { status, reason, stage, message } = cell;
  return status === "pass" ? { status } : { status, reason, stage, message };
}

/** The result of a model that never reached the device: every planned cell says why. */
export function unjudgedModel(
  job: Pick<Job, "model" | "settings">,
  outcome: Unjudged,
  stage: Stage,
  message: string,
): ModelResult {
  const { id, key, downloads, task, source } = job.model;
  const verdict = { ...outcome, stage, message };
  return {
    id,
    key,
    weights: source.kind === "arch" ? "synthetic" : "trained",
    downloads,
    task,
    ...verdict,
    reused: false,
    attempts: [],
    durationMs: 0,
    tpuCompile: [],
    cells: plannedCells(job.settings).map((cell) => ({ ...cell, ...verdict, outputs: [] })),
    artifacts: [],
  };
}
