import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Run } from "../protocol/results.js";
import { publishReports } from "../publish/publish.js";
import type { Store } from "../store/store.js";
import { servedReports } from "../sweep/retention.js";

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
    const stampFile = join(this.folder(run), ".published");
    const stamp = JSON.stringify([run.state, run.finishedAt, this.store.counts(run.id)]);
    const published = await readFile(stampFile, "utf8").catch(() => undefined);
    if (published === stamp || (published !== undefined && !isNewVisit)) return;
    await publishReports(this.store, run.id, this.folder(run));
    await writeFile(stampFile, stamp);
  }
}
