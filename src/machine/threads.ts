import { readdir, readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

/** A running thread of XLA's own, or one that native/bridge/compile.cc has lent to the plugin. */
const IN_PLUGIN = /^\d+ \((tf_XLA|cpu-plugin)[^)]*\) R /;
const SUSPENDED = /\) [Tt] /;
const GLANCES = 10;
const MS_BETWEEN_GLANCES = 30;

export type Activity = "plugin" | "resumption" | "itself";

/** What an overdue runner is waiting for. */
export async function activityOf(pid: number): Promise<Activity> {
  let inPlugin = 0;
  for (let glance = 0; glance < GLANCES; glance++) {
    const threads = await readdir(`/proc/${pid}/task`).catch(() => []);
    const states = await Promise.all(
      threads.map((id) => readFile(`/proc/${pid}/task/${id}/stat`, "utf8").catch(() => "")),
    );
    if (states.some((state) => SUSPENDED.test(state))) return "resumption";
    if (states.some((state) => IN_PLUGIN.test(state))) inPlugin++;
    await sleep(MS_BETWEEN_GLANCES);
  }
  return inPlugin >= GLANCES / 2 ? "plugin" : "itself";
}
