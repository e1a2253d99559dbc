import { isDeepStrictEqual } from "node:util";
import { plannedCells } from "../protocol/cells.js";
import { isSelected } from "../protocol/checks.js";
import type { Subject } from "../protocol/job.js";
import type { Run } from "../protocol/results.js";
import type { Store } from "../store/store.js";

/** Nights on which a result is reused say nothing of its cost, so one run is not enough. */
const RUNS_READ = 10;

function workOf({ backend, settings }: Run): unknown {
  return [backend, settings.performance, plannedCells(settings)];
}

/** How long each subject last took in a run of the same cells, over the mean of those that did. */
export function earlierSizes(
  store: Store,
  run: Run,
  pending: ReadonlyMap<string, Subject>,
): Map<string, number> {
  const work = workOf(run);
  const wanted = [...pending.values()].filter(isSelected).length;
  const durations = new Map<string, number>();
  let read = 0;
  for (const earlier of store.listRuns()) {
    if (read === RUNS_READ || durations.size === wanted) break;
    if (earlier.id === run.id || !isDeepStrictEqual(workOf(earlier), work)) continue;
    read += 1;
    for (const { key, workMs } of store.workTimes(earlier.id))
      if (pending.has(key) && !durations.has(key)) durations.set(key, workMs);
  }
  const meanMs = [...durations.values()].reduce((sum, ms) => sum + ms, 0) / durations.size;
  return new Map([...durations].map(([key, ms]) => [key, ms / meanMs]));
}
