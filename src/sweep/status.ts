import type { z } from "zod";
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
});
export type RunStatus = z.infer<typeof RunStatus>;

export function statusOf(store: Store, run: Run): RunStatus {
  const state = stateOf(store.dataDir, run);
  return RunStatus.parse({ ...run, state, counts: store.counts(run.id) });
}

export function isResumable(store: Store, { id, state }: { id: string; state: RunState }): boolean {
  return state !== "complete" || store.countLost(id) > 0;
}
