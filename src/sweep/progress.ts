import { z } from "zod";
import { formatCount } from "../lib/text.js";
import type { JobProgress } from "../protocol/checker.js";
import { selectedCount } from "../protocol/checks.js";
import { describeSubjects } from "../protocol/operators.js";
import type { Result, Run } from "../protocol/results.js";
import { STATUSES, Stage, Status } from "../protocol/vocabulary.js";

export const StatusCounts = z.record(Status, z.int());

const ActiveModel = z.object({
  id: z.string(),
  worker: z.string(),
  stage: Stage,
  detail: z.string(),
  cellsDone: z.int(),
});
type ActiveModel = z.infer<typeof ActiveModel>;

export const ProgressSnapshot = z.object({
  planned: z.int(),
  operators: z.int().optional().describe("How many of those planned are operators."),
  done: z.int(),
  counts: StatusCounts,
  cellsPerModel: z.int(),
  active: z.array(ActiveModel),
  secondsLeft: z.number().optional(),
});
export type ProgressSnapshot = z.infer<typeof ProgressSnapshot>;

export function formatDuration(seconds: number): string {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function describeProgress(
  progress: Pick<ProgressSnapshot, "done" | "planned" | "operators" | "counts" | "secondsLeft">,
): string {
  const { done, planned, operators = 0, counts, secondsLeft } = progress;
  const present = STATUSES.filter((status) => counts[status] > 0);
  const parts = [
    `${formatCount(done)} of ${describeSubjects(planned - operators, operators)} done`,
    present.map((status) => `${formatCount(counts[status])} ${status}`).join(", "),
    secondsLeft === undefined ? "" : `about ${formatDuration(secondsLeft)} left`,
  ];
  return parts.filter(Boolean).join("; ");
}

/** How far a run has come, for a terminal or the service's live view. */
export class Progress {
  private readonly active = new Map<string, ActiveModel>();
  private readonly startedMs: number;
  /** Reused and skipped models cost nothing, so they say nothing about the pace. */
  private worked = 0;

  constructor(
    private readonly run: Pick<Run, "plannedModels" | "plannedOperators">,
    private readonly counts: Record<Status, number>,
    private readonly cellsPerModel: number,
    private readonly now: () => number = Date.now,
  ) {
    this.startedMs = now();
  }

  started(key: string, id: string, worker: string): void {
    this.active.set(key, { id, worker, stage: "queue", detail: "", cellsDone: 0 });
  }

  advanced(key: string, progress: JobProgress): void {
    const model = this.active.get(key);
    if (model) this.active.set(key, { ...model, ...progress });
  }

  stopped(key: string): void {
    this.active.delete(key);
  }

  finished(result: Pick<Result, "key" | "status" | "reused">): void {
    this.active.delete(result.key);
    this.counts[result.status] += 1;
    if (!result.reused && result.status !== "skip") this.worked += 1;
  }

  snapshot(): ProgressSnapshot {
    const { run, cellsPerModel } = this;
    const [planned, operators] = [selectedCount(run), run.plannedOperators];
    const done = Object.values(this.counts).reduce((sum, count) => sum + count);
    const active = [...this.active.values()];
    const underWay = active.reduce((sum, model) => sum + model.cellsDone, 0) / cellsPerModel;
    const pace = (this.now() - this.startedMs) / 1000 / (this.worked + underWay);
    const left = Math.max(0, planned - done - underWay);
    const secondsLeft = Number.isFinite(pace) ? Math.round(pace * left) : undefined;
    return {
      planned,
      operators,
      done,
      counts: { ...this.counts },
      cellsPerModel,
      active,
      secondsLeft,
    };
  }
}
