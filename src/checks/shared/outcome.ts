import type { RunnerFailure } from "../../machine/failure.js";
import type { Breakdown } from "../../protocol/facts.js";
import type { CellResult } from "../../protocol/results.js";
import type { CellKey } from "../../protocol/vocabulary.js";
import { attribute } from "../../verdict/attribute.js";

export type CellOutcome = Omit<CellResult, keyof CellKey>;

/** The outcome of a cell whose runner gave no answer. */
export function outcomeOf(
  failure: RunnerFailure,
  step: Breakdown["step"],
  evidence: Pick<Breakdown, "diagnosis" | "eagerRefusal" | "tpuRefusal"> = {},
): CellOutcome {
  const verdict = attribute({ kind: "breakdown", step, ...failure.facts, ...evidence });
  const logTail = verdict.status === "skip" ? undefined : failure.logTail || undefined;
  return { ...verdict, signal: failure.signal, logTail, outputs: [] };
}
