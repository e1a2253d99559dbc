import { z } from "zod";
import { Run } from "../protocol/results.js";
import { isRunLocked } from "../store/run-lock.js";
import type { Store } from "../store/store.js";
import { StatusCounts } from "./progress.js";

export const RunStatus = Run.omit({
  settings: true,
  conditions: true,
  probes: true,
  probesPlanned: true,
}).extend({
  /** `interrupted`: its coordinator died, and `run --resume` finishes it. */
  state: z.enum([...Run.shape.state.options, "interrupted"]),
  counts: StatusCounts,
});
export type RunStatus = z.infer<typeof RunStatus>;

export function statusOf(store: Store, run: Run): RunStatus {
  const abandoned = run.state === "running" && !isRunLocked(store.dataDir, run.id);
  const state = abandoned ? "interrupted" : run.state;
  return RunStatus.parse({ ...run, state, counts: store.counts(run.id) });
}
