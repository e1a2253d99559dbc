import type { JobSettings } from "./job.js";
import type { Result } from "./results.js";
import type { CellKey, Status } from "./vocabulary.js";
import { casesOf } from "./workloads.js";

export function plannedCells(
  settings: Pick<
    JobSettings,
    "workloads" | "dtypes" | "ranks" | "parallel" | "modes" | "precisions"
  >,
): CellKey[] {
  return casesOf(settings).flatMap(({ workload, variant, dtype, ranks, parallel }) =>
    settings.modes.flatMap((mode) =>
      settings.precisions.map((precision) => ({
        workload,
        variant,
        dtype,
        ...(parallel && { ranks, parallel }),
        mode,
        precision,
      })),
    ),
  );
}

/** The CPU plugin could not run it, so nobody knows what a TPU would do. */
export function isBlocked(cell: Pick<Result, "reason">): boolean {
  return cell.reason === "backend-limit";
}

type ModelVerdict = Pick<Result, "status" | "reason" | "stage" | "message">;

/** A model takes the verdict of its gravest cell. A blocked one outranks a pass. */
export function modelVerdict(cells: readonly ModelVerdict[]): ModelVerdict {
  const first = (status: Status): ModelVerdict | undefined =>
    cells.find((cell) => cell.status === status);
  const cell =
    first("fail") ?? first("error") ?? cells.find(isBlocked) ?? first("pass") ?? cells[0];
  if (!cell)
    return { status: "error", reason: "lost", stage: "queue", message: "No cell has a result." };
  const { status, reason, stage, message } = cell;
  return status === "pass" ? { status } : { status, reason, stage, message };
}
