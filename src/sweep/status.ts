import { z } from "zod";
import { SELECTED_CHECKS } from "../protocol/checks.js";
import { buildOf } from "../protocol/conditions.js";
import { Run, RunState } from "../protocol/results.js";
import { stateOf } from "../store/run-lock.js";
import type { Store } from "../store/store.js";
import { StatusCounts } from "./progress.js";

export const RunStatus = Run.omit({
  settings: true,
  invocation: true,
  conditions: true,
  probes: true,
  probesPlanned: true,
}).extend({
  state: RunState,
  counts: StatusCounts,
  operatorCounts: StatusCounts.optional(),
  build: z.string().optional().describe("The version of TorchTPU, and the start of its hash."),
});
export type RunStatus = z.infer<typeof RunStatus>;

export function statusOf(store: Store, run: Run): RunStatus {
  const state = stateOf(store.dataDir, run);
  const counts = store.counts(run.id);
  const operatorCounts = run.plannedOperators ? store.counts(run.id, ["operator"]) : undefined;
  const build = run.conditions && buildOf(run.conditions);
  return RunStatus.parse({ ...run, state, counts, operatorCounts, build });
}

export function isResumable(store: Store, { id, state }: { id: string; state: RunState }): boolean {
  return state !== "complete" || store.countLost(id, SELECTED_CHECKS) > 0;
}
