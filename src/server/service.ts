import type { Run } from "../protocol/results.js";
import type { Link } from "../queue/redis/link.js";
import type { WorkerRecord } from "../queue/redis/messages.js";
import { listWorkers } from "../queue/redis/roster.js";
import type { Store } from "../store/store.js";
import { HttpError } from "./http-error.js";
import type { Sweeps } from "./sweeps.js";

const ROSTER_SECONDS = 1.5;

/** What the HTTP layer works with. `link` and `sweeps` are absent without `--redis`. */
export interface Service {
  store: Store;
  link?: Link;
  sweeps?: Sweeps;
  log(line: string): void;
}

export function findRun({ store }: Service, id: string): Run {
  const run = id === "latest" ? store.listRuns()[0] : store.getRun(id);
  if (!run) throw new HttpError(404, "There is no such run.");
  return run;
}

/** Undefined while Redis does not answer. */
export async function workersOf({ link }: Service): Promise<WorkerRecord[] | undefined> {
  if (!link) return [];
  if (!link.connected) return undefined;
  const never = new AbortController().signal;
  return link.within(() => listWorkers(link.redis), never, ROSTER_SECONDS).catch(() => undefined);
}
