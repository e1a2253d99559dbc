// What every check shares: how its subjects are planned, and the result of one that did not run.
import { plannedCells } from "./cells.js";
import type { Job, JobSettings, Subject } from "./job.js";
import type { Result } from "./results.js";
import type { CellKey, Stage, Unjudged } from "./vocabulary.js";

export interface CheckPage {
  view: string;
  title: string;
  hint: string;
}

interface CheckPlan {
  /** A subject with no cells has only a verdict of its own. */
  cells(settings: JobSettings): CellKey[];
  /** Its page in the coverage report. Models have the rest of the report. */
  page?: CheckPage;
}

export const CHECK_NAMES = ["model", "probe"] as const;
export type CheckName = (typeof CHECK_NAMES)[number];

export const CHECKS: Record<CheckName, CheckPlan> = {
  model: { cells: plannedCells },
  probe: {
    cells: () => [],
    page: {
      view: "probes",
      title: "Probes",
      hint: "Small checks of the runtime itself, for what whole models can miss. They change no model's status.",
    },
  },
};

export function checkOf({ source }: Subject): CheckName {
  return CHECK_NAMES.find((name) => name === source.kind) ?? "model";
}

const WEIGHTS: Record<Subject["source"]["kind"], Result["weights"]> = {
  hub: "trained",
  folder: "trained",
  script: "unknown",
  arch: "synthetic",
  probe: "synthetic",
};

/** A result that holds nothing yet but its subject's name and this verdict. */
export function bareResult(
  { source, ...names }: Subject,
  verdict: Pick<Result, "status" | "reason" | "stage" | "message">,
): Result {
  return {
    ...{ ...names, weights: WEIGHTS[source.kind], ...verdict },
    ...{ reused: false, attempts: [], durationMs: 0, tpuCompile: [], cells: [], artifacts: [] },
  };
}

/** The result of a subject that never reached the device: every planned cell says why. */
export function unjudgedResult(
  { subject, settings }: Pick<Job, "subject" | "settings">,
  outcome: Unjudged,
  stage: Stage,
  message: string,
): Result {
  const verdict = { ...outcome, stage, message };
  const planned = CHECKS[checkOf(subject)].cells(settings);
  const cells = planned.map((cell) => ({ ...cell, ...verdict, outputs: [] }));
  return { ...bareResult(subject, verdict), cells };
}
