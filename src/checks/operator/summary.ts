// From the outcomes of an operator's samples to the result of one cell.
import { groupBy } from "../../lib/group.js";
import { isBlocked } from "../../protocol/cells.js";
import { operatorsIn, SAMPLE_KINDS, type SampleKind } from "../../protocol/operators.js";
import type { SampleFault } from "../../protocol/results.js";
import type { CellOutcome } from "../shared/outcome.js";
import type { SampleOutcome } from "./sample-executor.js";

export interface Tried {
  position: number;
  kind: SampleKind;
  size: number;
  outcome: SampleOutcome;
}

/** A fault, and the smallest sample that shows it. */
export interface Shown extends SampleFault {
  position: number;
}

export function notApplicable(message: string): CellOutcome {
  return { status: "skip", reason: "not-applicable", stage: "inputs", message, outputs: [] };
}

/** It ran, and was right as far as can be told: its answer is all zeros, or all rounding. */
function isUninformative({ reason, stage }: SampleOutcome): boolean {
  return reason === "inconclusive" && stage === "compare";
}

function missingOperator({ outcome }: Tried): string | undefined {
  return outcome.reason === "unsupported-op" ? operatorsIn(outcome.message)[0] : undefined;
}

/** A sample of one value, or of none, is small but seldom the plainest. */
function plainest(group: [Tried, ...Tried[]]): Tried {
  const size = (each: Tried): number => (each.size > 1 ? each.size : Number.MAX_VALUE);
  return group.reduce((best, each) => (size(each) < size(best) ? each : best));
}

export function faultsAmong(tried: readonly Tried[]): Shown[] {
  const failing = tried.filter(({ outcome }) => outcome.status === "fail");
  const way = (each: Tried): string =>
    `${each.kind} ${each.outcome.reason} ${missingOperator(each)}`;
  return groupBy(failing, way).map((group) => {
    const chosen = plainest(group);
    const { reason = "runtime-error", message = "" } = chosen.outcome;
    const ignoresPrecision = group.every(({ outcome }) => outcome.ignoresPrecision) || undefined;
    const { kind, position } = chosen;
    const op = missingOperator(chosen);
    return { kind, reason, op, count: group.length, message, ignoresPrecision, position };
  });
}

function closestToItsLimit(passing: readonly Tried[]): Tried | undefined {
  const share = ({ outcome: { decidedBy } }: Tried): number =>
    decidedBy?.limit ? decidedBy.value / decidedBy.limit : 0;
  return passing.toSorted((a, b) => share(b) - share(a))[0];
}

/** As for a model's cells, one that could not be judged outranks a pass. */
function deciding(tried: readonly Tried[], faults: readonly Shown[]): Tried | undefined {
  const first = (test: (outcome: SampleOutcome) => boolean): Tried | undefined =>
    tried.find(({ outcome }) => test(outcome));
  return (
    tried.find(({ position }) => position === faults[0]?.position) ??
    first((outcome) => outcome.status === "error" && !isUninformative(outcome)) ??
    first(isBlocked) ??
    closestToItsLimit(tried.filter(({ outcome }) => outcome.status === "pass")) ??
    first(isUninformative) ??
    tried[0]
  );
}

export function cellOutcome(tried: readonly Tried[], faults: readonly Shown[]): CellOutcome {
  const chosen = deciding(tried, faults);
  if (!chosen) return notApplicable("PyTorch has no such samples of it.");
  const counts = { pass: 0, fail: 0, error: 0, skip: 0 };
  for (const { outcome } of tried) counts[isUninformative(outcome) ? "skip" : outcome.status] += 1;
  const { ignoresPrecision: _, message, ...outcome } = chosen.outcome;
  return {
    ...outcome,
    message: message && `With ${SAMPLE_KINDS[chosen.kind]}: ${message}`,
    samples: { counts, faults: faults.map(({ position: _, ...fault }) => fault) },
  };
}
