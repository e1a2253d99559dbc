// Whose fault a failure is depends on where it happened: the same crash is the backend's on the
// device, and nobody's verdict while the model loads or the reference is computed.
import type { CellResult } from "../protocol/results.js";
import { ERROR_REASONS, FAIL_REASONS, type Reason, type Status } from "../protocol/vocabulary.js";
import type { RunnerFailure } from "../runner/runner.js";

export type CellOutcome = Omit<CellResult, "workload" | "variant" | "mode" | "precision">;

/** From native/bridge/crashes.cc. */
const PLUGIN_CRASHED = "tpucheck bridge: the CPU plugin crashed";

function statusOf(reason: Reason): Status {
  if ((FAIL_REASONS as readonly Reason[]).includes(reason)) return "fail";
  return (ERROR_REASONS as readonly Reason[]).includes(reason) ? "error" : "skip";
}

function outcome(failure: RunnerFailure, reason: Reason): CellOutcome {
  const { message, signal } = failure;
  const status = statusOf(reason);
  const stage =
    reason === "compile-error" && failure.stage === "execute" ? "compile" : failure.stage;
  const logTail = status === "skip" ? undefined : failure.logTail || undefined;
  return { status, reason, stage, message, signal, logTail, outputs: [] };
}

/** For a failure in loading, feeding or the reference, none of which involves the device. */
export function hostOutcome(failure: RunnerFailure): CellOutcome {
  if (statusOf(failure.reason) !== "fail") return outcome(failure, failure.reason);
  const { stage } = failure;
  return outcome(failure, stage === "load" || stage === "inputs" ? stage : "invalid-reference");
}

export function deviceOutcome(failure: RunnerFailure): CellOutcome {
  if (failure.stage === "load" || failure.stage === "inputs") return hostOutcome(failure);
  if (failure.reason === "crash" && failure.logTail.includes(PLUGIN_CRASHED)) {
    const message = `OpenXLA's CPU plugin crashed with ${failure.signal}, in its own code.`;
    return { ...outcome(failure, "backend-limit"), message };
  }
  const failedToExport = failure.stage === "export" && failure.reason === "runtime-error";
  return outcome(failure, failedToExport ? "compile-error" : failure.reason);
}
