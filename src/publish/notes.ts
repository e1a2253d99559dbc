import type { Run } from "../protocol/results.js";

const ONE_DEVICE =
  "Each model ran on one device, so its collectives and sharding were not checked; --ranks does that.";

const CPU_BACKEND =
  "The cpu backend is the real TorchTPU on OpenXLA's CPU plugin, with the TPU's matmul arithmetic. It does not show a TPU's own exp, tanh or summation order, or a race within a kernel.";

const MATH_ATTENTION =
  "This run used math attention, so TorchTPU's default attention kernel was not checked.";

export const CPU_TIMINGS = "Timings on the cpu backend say nothing about a TPU's speed.";

function rankNotes({ settings }: Run): string[] {
  return settings.ranks ? [] : [ONE_DEVICE];
}

export function coverageNotes(run: Run): string[] {
  const notes = rankNotes(run);
  if (run.backend === "cpu") notes.push(CPU_BACKEND);
  if (run.conditions?.attention === "math") notes.push(MATH_ATTENTION);
  if (run.conditions?.verdictRule.calibrated === false) {
    notes.push(`The limits are uncalibrated for the ${run.backend} backend.`);
  }
  return notes;
}

export function performanceNotes(run: Run): string[] {
  return [
    ...(run.backend === "cpu" ? [CPU_TIMINGS, CPU_BACKEND] : []),
    "Only cells that passed are timed. HBM, FLOPs and roofline bounds are the TPU compiler's estimates: those programs were compiled, not run.",
    ...rankNotes(run),
  ];
}
