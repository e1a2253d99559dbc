import { rm } from "node:fs/promises";
import { join } from "node:path";
import type { Store } from "../store/store.js";

const DAY_MS = 24 * 3600 * 1000;

/** Where `serve` keeps the reports that it has published. */
export function servedReports(store: Store): string {
  return join(store.dataDir, "served");
}

/** Removes the artifacts of old runs and returns their number. Results stay for ever. */
export async function prune(store: Store, keepDays: number): Promise<number> {
  const cutoff = new Date(Date.now() - keepDays * DAY_MS);
  // A published report holds links to its artifacts, and can be published again without them.
  for (const run of store.listRuns().slice(1)) {
    if (new Date(run.startedAt) >= cutoff || run.state === "running") continue;
    await rm(join(servedReports(store), run.id), { recursive: true, force: true });
  }
  return store.pruneArtifacts(cutoff);
}
