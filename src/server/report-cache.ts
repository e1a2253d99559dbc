import { readdir, readFile, rm, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { SELECTED_CHECKS } from "../protocol/checks.js";
import type { Run } from "../protocol/results.js";
import { publishReports } from "../publish/publish.js";
import { stateOf } from "../store/run-lock.js";
import type { Store } from "../store/store.js";
import { servedReports } from "../sweep/retention.js";

const STAMP = ".published";
/** Any other run is published again when it is next opened. */
const KEPT_RUNS = 8;

/** Publishes a run's reports when they are first asked for, and again when the run has moved. */
export class ReportCache {
  private readonly underWay = new Map<string, Promise<void>>();

  constructor(private readonly store: Store) {}

  folder(run: Run): string {
    return join(servedReports(this.store), run.id);
  }

  /** An open page loads its data piece by piece, so only a new visit may replace the files. */
  async ensure(run: Run, isNewVisit: boolean): Promise<void> {
    const work =
      this.underWay.get(run.id) ??
      this.publish(run, isNewVisit).finally(() => this.underWay.delete(run.id));
    this.underWay.set(run.id, work);
    await work;
  }

  private async publish(run: Run, isNewVisit: boolean): Promise<void> {
    const { store } = this;
    const stampFile = join(this.folder(run), STAMP);
    const stamp = JSON.stringify([
      stateOf(store.dataDir, run),
      run.finishedAt,
      store.counts(run.id, SELECTED_CHECKS),
    ]);
    const published = await readFile(stampFile, "utf8").catch(() => undefined);
    if (published !== undefined && !isNewVisit) return;
    if (published !== stamp)
      await publishReports(store, run.id, this.folder(run), { served: true });
    await writeFile(stampFile, stamp);
    await this.evict();
  }

  /** By when each was last visited. */
  private async evict(): Promise<void> {
    const root = servedReports(this.store);
    const visits = (await readdir(root)).map(async (id) => {
      const stamp = await stat(join(root, id, STAMP)).catch(() => undefined);
      return { id, ms: stamp?.mtimeMs ?? 0 };
    });
    const newestFirst = (await Promise.all(visits)).sort((a, b) => b.ms - a.ms);
    for (const { id } of newestFirst.slice(KEPT_RUNS)) {
      if (!this.underWay.has(id)) await rm(join(root, id), { recursive: true, force: true });
    }
  }
}
