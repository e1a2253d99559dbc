import { createLogUpdate } from "log-update";
import { formatCount, oneLine, plural } from "../lib/text.js";
import { describeSubjects } from "../protocol/operators.js";
import type { Result, Run } from "../protocol/results.js";
import {
  describeProgress,
  formatDuration,
  type Progress,
  type ProgressSnapshot,
} from "../sweep/progress.js";

const REDRAW_MS = 250;
/** Some CI systems end a job that stays silent. */
const REMINDER_MS = 60_000;
const MAX_ACTIVE_LINES = 8;

function progressLines(snapshot: ProgressSnapshot): string[] {
  const { active, cellsPerModel } = snapshot;
  const models = active.slice(0, MAX_ACTIVE_LINES).map(({ id, stage, detail, cellsDone }) => {
    return `  ${oneLine(`${id}: ${stage} ${detail} (${cellsDone}/${cellsPerModel} cells)`)}`;
  });
  return [describeProgress(snapshot), ...models];
}

function resultLine(result: Result): string {
  const took = result.reused ? "reused" : formatDuration(result.durationMs / 1000);
  const why = result.reason ? `: ${result.reason}` : "";
  return oneLine(`${result.status} ${result.id}${result.slice ? " [sliced]" : ""}${why} (${took})`);
}

/** A run's progress on standard error: redrawn in place on a terminal, plain lines elsewhere. */
export class Display {
  private readonly live?: ReturnType<typeof createLogUpdate>;
  private readonly announced = new Map<string, Result["status"]>();
  private progress?: Progress;
  private timer?: NodeJS.Timeout;

  constructor(private readonly stream: NodeJS.WriteStream = process.stderr) {
    // A terminal that reports no size has no room to draw in.
    const interactive =
      stream.isTTY && stream.rows > 0 && !process.env.CI && process.env.TERM !== "dumb";
    // Hiding the cursor would install signal handlers that compete with ours.
    if (interactive) this.live = createLogUpdate(stream, { showCursor: true });
  }

  log(line: string): void {
    this.live?.clear();
    this.stream.write(`${line}\n`);
  }

  start(run: Run, progress: Progress): void {
    this.progress = progress;
    const { done, cellsPerModel } = progress.snapshot();
    const size = `${describeSubjects(run.plannedModels, run.plannedOperators)}, ${plural(cellsPerModel, "cell")} each`;
    const resumed = done > 0 ? `, ${formatCount(done)} done already` : "";
    this.log(`Run ${run.id} on ${run.backend}: ${size}${resumed}.`);
    this.timer = setInterval(() => this.draw(progress), this.live ? REDRAW_MS : REMINDER_MS);
  }

  /** Ahead of the model's timings. */
  verdict(result: Result): void {
    this.result(result);
    this.announced.set(result.key, result.status);
  }

  result(result: Result): void {
    const { done = 0, judged = 0, planned } = this.progress?.snapshot() ?? {};
    // A job that ran again after its verdict was shown may have come to another.
    const wasShown = this.announced.get(result.key) === result.status;
    this.announced.delete(result.key);
    const line = `[${done + judged}/${planned}] ${resultLine(result)}`;
    if (!wasShown) this.log(line);
    else if (result.performance) this.log(oneLine(`timed ${result.id}`));
    if (!this.live) this.timer?.refresh();
  }

  stop(): void {
    clearInterval(this.timer);
    this.live?.clear();
  }

  private draw(progress: Progress): void {
    const text = progressLines(progress.snapshot()).join("\n");
    if (this.live) this.live(text);
    else this.log(text);
  }
}
