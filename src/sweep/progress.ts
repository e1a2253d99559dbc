import { z } from "zod";
import { formatCount } from "../lib/text.js";
import type { JobProgress } from "../protocol/checker.js";
import { selectedCount } from "../protocol/checks.js";
import { describeSubjects } from "../protocol/operators.js";
import type { Result, Run } from "../protocol/results.js";
import { wholeStatus } from "../protocol/slice.js";
import { STATUSES, Stage, Status } from "../protocol/vocabulary.js";
import { VerdictTimes } from "./verdict-times.js";

export const StatusCounts = z.record(Status, z.int());

const ActiveModel = z.object({
  id: z.string(),
  worker: z.string(),
  stage: Stage,
  detail: z.string(),
  cellsDone: z.int(),
  timed: z.number().optional().describe("The share of its timings that have been taken."),
});
type ActiveModel = z.infer<typeof ActiveModel>;

export const ProgressSnapshot = z.object({
  planned: z.int(),
  operators: z.int().optional().describe("How many of those planned are operators."),
  done: z.int(),
  judged: z.int().optional().describe("How many more have a verdict, and wait for their timings."),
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
  progress: Pick<
    ProgressSnapshot,
    "done" | "judged" | "planned" | "operators" | "counts" | "secondsLeft"
  >,
): string {
  const { done, judged, planned, operators = 0, counts, secondsLeft } = progress;
  const present = STATUSES.filter((status) => counts[status] > 0);
  const parts = [
    `${formatCount(done)} of ${describeSubjects(planned - operators, operators)} done`,
    present.map((status) => `${formatCount(counts[status])} ${status}`).join(", "),
    judged ? `${formatCount(judged)} judged, and still to be timed` : "",
    secondsLeft === undefined ? "" : `about ${formatDuration(secondsLeft)} left`,
  ];
  return parts.filter(Boolean).join("; ");
}

/** Of a model's verdict, the part that follows its last cell: the graph, second opinions and blame. */
const AFTER_CELLS = 0.1;
/** A model's timings take about this share of its verdict's time. */
const TIMINGS = 0.8;

type Ended = Pick<Result, "key" | "status" | "reused"> &
  Partial<Pick<Result, "weights" | "performance">>;

/** How far a run has come, for a terminal or the service's live view. Work is counted in mean verdicts. */
export class Progress {
  private readonly active = new Map<string, ActiveModel>();
  /** The models that have a verdict, and no result yet. */
  private readonly untimed = new Set<string>();
  /** When each active model began its present stage or cell. */
  private readonly stepStartedMs = new Map<string, number>();
  private readonly verdictTimes = new VerdictTimes();
  private readonly startedMs: number;
  /** Reused and skipped models cost nothing, so they say nothing about the pace. */
  private worked = 0;
  /** By how much the unfinished subjects are larger than as many mean ones. */
  private excess = 0;

  constructor(
    private readonly run: Pick<Run, "plannedModels" | "plannedOperators"> &
      Partial<Pick<Run, "settings">>,
    private readonly counts: Record<Status, number>,
    private readonly cellsPerModel: number,
    private readonly now: () => number = Date.now,
    /** Of the unfinished subjects that ran before. Their mean is 1, as is any other's size. */
    private readonly sizes: ReadonlyMap<string, number> = new Map(),
  ) {
    this.startedMs = now();
  }

  started(key: string, id: string, worker: string): void {
    this.active.set(key, { id, worker, stage: "queue", detail: "", cellsDone: 0 });
    this.stepStartedMs.set(key, this.now());
    if (!this.untimed.has(key)) this.verdictTimes.start(key, this.now());
  }

  advanced(key: string, progress: JobProgress): void {
    const model = this.active.get(key);
    if (!model) return;
    if (model.stage !== progress.stage || model.cellsDone !== progress.cellsDone)
      this.stepStartedMs.set(key, this.now());
    this.active.set(key, { ...model, ...progress });
  }

  stopped(key: string): void {
    this.active.delete(key);
    this.stepStartedMs.delete(key);
  }

  judged({ key, status, reused }: Ended): void {
    if (!this.untimed.has(key) && !reused && status !== "skip") {
      this.worked += this.sizeOf(key);
      this.verdictTimes.end(key, this.now(), this.sizeOf(key));
    }
    this.untimed.add(key);
  }

  finished(result: Ended): void {
    this.judged(result);
    this.untimed.delete(result.key);
    this.stopped(result.key);
    this.counts[wholeStatus({ weights: "unknown", ...result })] += 1;
    this.excess -= this.sizeOf(result.key) - 1;
    if (result.performance) this.worked += this.timingsOf(result.key);
    this.verdictTimes.forget(result.key);
  }

  snapshot(): ProgressSnapshot {
    const { run, cellsPerModel } = this;
    const done = Object.values(this.counts).reduce((sum, count) => sum + count);
    return {
      planned: selectedCount(run),
      operators: run.plannedOperators,
      done,
      judged: this.untimed.size,
      counts: { ...this.counts },
      cellsPerModel,
      active: [...this.active.values()],
      secondsLeft: this.secondsLeft(selectedCount(run) - done),
    };
  }

  private sizeOf(key: string): number {
    return this.sizes.get(key) ?? 1;
  }

  private timingsOf(key: string): number {
    return TIMINGS * (this.sizes.get(key) ?? this.verdictTimes.sizeOf(key) ?? 1);
  }

  private secondsLeft(unfinished: number): number | undefined {
    let underWay = 0;
    for (const [key, { cellsDone, timed = 0 }] of this.active) {
      const verdict = this.untimed.has(key) ? 0 : cellsDone / this.cellsPerModel;
      underWay += this.sizeOf(key) * (1 - AFTER_CELLS) * verdict + this.timingsOf(key) * timed;
    }
    let [unjudged, timingsDue] = [unfinished + this.excess, 0];
    for (const key of this.untimed) {
      unjudged -= this.sizeOf(key);
      timingsDue += this.timingsOf(key);
    }
    const { settings, plannedModels } = this.run;
    const timedShare = settings?.performance ? Math.min(1, plannedModels / unfinished) : 0;
    const left = unjudged * (1 + TIMINGS * timedShare) + timingsDue - underWay;
    const pace = (this.now() - this.startedMs) / 1000 / (this.worked + underWay);
    // With nothing left, it is the probes that are running.
    if (unfinished === 0 || left <= 0 || !Number.isFinite(pace)) return undefined;
    return Math.ceil(Math.max(pace * left, this.longestStepSeconds()));
  }

  /** The pace says little of a model far slower than the rest: its step may well last as long again. */
  private longestStepSeconds(): number {
    let longest = 0;
    for (const [key, startedMs] of this.stepStartedMs)
      if (!this.untimed.has(key)) longest = Math.max(longest, this.now() - startedMs);
    return longest / 1000;
  }
}
