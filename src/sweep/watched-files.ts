import { stat } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

/** Many of the paths do not exist, and editors replace files, so they are polled. */
const POLL_MS = 250;

async function changedAt(path: string): Promise<number | undefined> {
  return (await stat(path).catch(() => undefined))?.ctimeMs;
}

/** The files and folders that a check has read or looked for. */
export class WatchedFiles {
  private readonly paths = new Set<string>();
  private readonly sources = new Set<string>();

  add(paths: readonly string[]): void {
    for (const path of paths) this.paths.add(path);
    this.addSources(paths.filter((path) => path.endsWith(".py")));
  }

  /** A change to one of these during a check counts too. Any other may be the model's own writing. */
  addSources(paths: readonly string[]): void {
    for (const path of paths) for (const set of [this.paths, this.sources]) set.add(path);
  }

  /** Resolves with what has changed, once it has stopped changing. */
  async changes(checkedFromMs: number, signal: AbortSignal): Promise<string[]> {
    const paths = [...this.paths];
    let before = await Promise.all(paths.map(changedAt));
    const duringCheck = (path: string, at: number): boolean =>
      this.sources.has(path) && (before[at] ?? 0) >= checkedFromMs;
    const changed = new Set(paths.filter(duringCheck));
    for (;;) {
      await sleep(POLL_MS, undefined, { signal });
      const now = await Promise.all(paths.map(changedAt));
      const latest = paths.filter((_, at) => now[at] !== before[at]);
      if (latest.length === 0 && changed.size > 0) return [...changed];
      for (const path of latest) changed.add(path);
      before = now;
    }
  }
}
