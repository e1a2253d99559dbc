// What every check shares: how its subjects are planned, and the result of one that did not run.
import { plannedCells } from "./cells.js";
import type { Job, JobSettings, ModelSpec, Subject } from "./job.js";
import type { Result, Run } from "./results.js";
import type { CellKey, Stage, Unjudged } from "./vocabulary.js";

export interface CheckPage {
  view: string;
  title: string;
  hint: string;
}

interface CheckPlan {
  /** A subject with no cells has only a verdict of its own. */
  cells(settings: JobSettings): CellKey[];
  /** Its page in the coverage report. Models and operators have the rest of the report. */
  page?: CheckPage;
}

export const CHECK_NAMES = ["model", "operator", "probe"] as const;
export type CheckName = (typeof CHECK_NAMES)[number];

/** Those whose subjects a user selects. They make up a run's progress, its gate and its changes. */
export const SELECTED_CHECKS = ["model", "operator"] as const;

export const CHECKS: Record<CheckName, CheckPlan> = {
  model: { cells: plannedCells },
  operator: { cells: plannedCells },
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

export function isModel(subject: Subject): subject is ModelSpec {
  return checkOf(subject) === "model";
}

export function isSelected(subject: Subject): boolean {
  return SELECTED_CHECKS.some((name) => name === checkOf(subject));
}

export function plannedCounts(
  plan: readonly Subject[],
): Pick<Run, "plannedModels" | "plannedOperators"> {
  const count = (check: CheckName): number => plan.filter((each) => checkOf(each) === check).length;
  return { plannedModels: count("model"), plannedOperators: count("operator") || undefined };
}

export function selectedCount(run: Pick<Run, "plannedModels" | "plannedOperators">): number {
  return run.plannedModels + (run.plannedOperators ?? 0);
}

const WEIGHTS: Record<Subject["source"]["kind"], Result["weights"]> = {
  hub: "trained",
  folder: "trained",
  script: "unknown",
  arch: "synthetic",
  operator: "synthetic",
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
