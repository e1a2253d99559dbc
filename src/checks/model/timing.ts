import { join } from "node:path";
import { hashFile } from "../../lib/hash.js";
import { orFailure, RunnerFailure, unlessFailed } from "../../machine/failure.js";
import type { CellTiming, ModelPerformance } from "../../protocol/performance.js";
import type { CellResult } from "../../protocol/results.js";
import type { Reply } from "../../protocol/runner.js";
import { CellKey, cellId } from "../../protocol/vocabulary.js";
import { DEFAULT_VARIANT } from "../../protocol/workloads.js";
import { CellExecutor } from "./cell-executor.js";
import type { Oracle } from "./oracle.js";
import type { ModelWorkspace } from "./workspace.js";

/** The ladder of modes at the cheapest level, and the other levels in the fastest mode. */
export function cellsToTime(cells: CellResult[]): CellKey[] {
  // A cell that counts recompilations is bounded, and so is several steps.
  const passed = cells.filter(
    ({ status, variant, proof }) =>
      status === "pass" && variant === DEFAULT_VARIANT && proof?.recompilations === undefined,
  );
  const ladder = (["strict", "fuse", "compile"] as const).filter((m) =>
    passed.some((c) => c.mode === m),
  );
  const fastest = ladder.at(-1) ?? passed[0]?.mode;
  const cheapest = passed[0]?.precision;
  return passed
    .filter(
      (c) => c.mode === fastest || (c.precision === cheapest && ladder.some((m) => m === c.mode)),
    )
    .map((cell) => CellKey.parse(cell));
}

export function quantile(samples: number[], share: number): number {
  const sorted = samples.toSorted((a, b) => a - b);
  const position = (sorted.length - 1) * share;
  const [below = 0, above = 0] = [sorted[Math.floor(position)], sorted[Math.ceil(position)]];
  return below + (above - below) * (position % 1);
}

export function summarizeTiming(cell: CellKey, reply: Reply<"time">): CellTiming {
  const { samplesMs, warmupSteps, recompilations, shapeChange, peakMemoryBytes, collectives } =
    reply;
  const { totalMs, compilations } = reply.first;
  const medianMs = quantile(samplesMs, 0.5);
  // Programs compile side by side, so the sum of their times can pass the time on the clock.
  const runMs = Math.min(medianMs, totalMs);
  const compileMs = Math.min(reply.first.compileMs, totalMs - runMs);
  return {
    ...cell,
    first: {
      totalMs,
      traceMs: Math.max(0, totalMs - runMs - compileMs),
      compileMs,
      runMs,
      compilations,
    },
    steady: {
      samplesMs,
      medianMs,
      spreadMs: quantile(samplesMs, 0.75) - quantile(samplesMs, 0.25),
      itemsPerSecond: (reply.items * 1000) / medianMs,
      warmupSteps,
      recompilations,
    },
    shapeChange,
    peakMemoryBytes,
    collectives,
  };
}

/** Times cells of one case, in a process that has the machine to itself. */
export async function timeCells(
  workspace: ModelWorkspace,
  oracle: Oracle,
  cells: CellKey[],
  flops: number | undefined,
  onCell: (cell: CellKey) => void,
): Promise<ModelPerformance> {
  const [{ dtype }, shape] = [oracle.case, oracle.manifest.inputs];
  const timed: CellTiming[] = [];
  const untimed: NonNullable<ModelPerformance["untimed"]> = [];
  const executor = new CellExecutor(workspace, oracle, true);
  const alone = async <T>(work: () => Promise<T>): Promise<T> => {
    await executor.ask("reserve", { alone: true });
    return work();
  };
  try {
    for (const cell of cells) {
      onCell(cell);
      const profileFile = workspace.settings.profile
        ? join(await workspace.newFolder(), "trace.json")
        : undefined;
      const changeShape = cell.precision === cells[0]?.precision && cell.mode !== "export";
      const request = { ...executor.request(cell), changeShape, profileFile };
      const reply = await orFailure(alone(() => executor.ask("time", request)));
      if (reply instanceof RunnerFailure) {
        untimed.push({ ...cell, message: reply.message });
        continue;
      }
      const timing = { ...summarizeTiming(cell, reply), shape, dtype };
      const { peakFlops } = workspace.machine;
      if (flops && peakFlops) timing.mfu = flops / (timing.steady.medianMs / 1000) / peakFlops;
      if (profileFile) {
        timing.profile = await hashFile(profileFile);
        workspace.artifacts.push({
          kind: "profile",
          name: `profiles/${cellId(cell)}.json`,
          path: profileFile,
        });
      }
      timed.push(timing);
    }
    // Each rank would time the whole model, on cores that the others want.
    const onCpu = oracle.case.parallel
      ? undefined
      : await unlessFailed(alone(() => executor.ask("timeOnCpu", { case: oracle.forRunner })));
    const cpuBaselineMs = onCpu && quantile(onCpu.samplesMs, 0.5);
    return { shape, dtype, cpuBaselineMs, cells: timed, untimed };
  } finally {
    await executor.stop();
  }
}
