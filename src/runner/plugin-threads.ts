import { readdir, readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

/** A running thread of XLA's own, or one that native/bridge/compile.cc has lent to the plugin. */
const AT_WORK = /^\d+ \((tf_XLA|cpu-plugin)[^)]*\) R /;
const GLANCES = 10;
const MS_BETWEEN_GLANCES = 30;

/** Whether a runner is waiting for OpenXLA's CPU plugin, rather than stuck by itself. */
export async function pluginIsAtWork(pid: number): Promise<boolean> {
  for (let glance = 0; glance < GLANCES; glance++) {
    const threads = await readdir(`/proc/${pid}/task`).catch(() => []);
    const states = threads.map((id) =>
      readFile(`/proc/${pid}/task/${id}/stat`, "utf8").catch(() => ""),
    );
    if (!(await Promise.all(states)).some((state) => AT_WORK.test(state))) return false;
    await sleep(MS_BETWEEN_GLANCES);
  }
  return true;
}
