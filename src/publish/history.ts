import { mkdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { setImmediate } from "node:timers/promises";
import writeFileAtomic from "write-file-atomic";
import { snapshotOfRun, timingsOfRun } from "../compare/baseline.js";
import { compact } from "../compare/compact-snapshot.js";
import { verdictObstacle } from "../compare/conditions.js";
import { headerOf } from "../compare/views.js";
import { hashText } from "../lib/hash.js";
import { SELECTED_CHECKS, selectedCount } from "../protocol/checks.js";
import type { Run } from "../protocol/results.js";
import { stateOf } from "../store/run-lock.js";
import type { Store } from "../store/store.js";
import type { ReportFolder, ReportKind } from "./folder.js";
import type { Standing, StoredRun } from "./page-data.js";

/** A report carries other runs' snapshots, nearest first, up to this many runs and models in all. */
const MAX_RUNS = 400;
const MAX_MODELS = 200_000;
/** Raise it when the shape of `CompactSnapshot` or `RunTimings` changes. */
const DIGEST_VERSION = 3;

export function digestFile(run: Run): string {
  return `run-${hashText(run.id).slice(0, 16)}`;
}

/** The other runs in a store. Their digests are cached, so a report reads only its own results. */
export class History {
  /** Newest first. */
  private readonly runs: Run[];

  constructor(
    private readonly store: Store,
    private readonly run: Run,
    private readonly served = false,
  ) {
    this.runs = store.listRuns();
  }

  standing(): Standing {
    return { state: stateOf(this.store.dataDir, this.run), served: this.served };
  }

  /** The last comparable run of the same selection, or else the last that shares a model. */
  previous(accepts: (run: Run) => boolean = () => true): Run | undefined {
    const { store, run } = this;
    const keys = new Set(
      SELECTED_CHECKS.flatMap((check) => store.plan(run.id, check)).map(({ key }) => key),
    );
    const earlier = this.runs
      .slice(this.position() + 1)
      .filter((other) => accepts(other) && !verdictObstacle(headerOf(other), headerOf(run)));
    const overlaps = (other: Run): boolean =>
      SELECTED_CHECKS.some((check) =>
        store.summaries(other.id, check).some(({ key }) => keys.has(key)),
      );
    const alike = (other: Run): boolean =>
      other.selection === run.selection && other.state === "complete";
    return earlier.filter(alike).find(overlaps) ?? earlier.find(overlaps);
  }

  /** JSON of a `CompactSnapshot` for coverage, and of `RunTimings` for performance. */
  digest(kind: ReportKind, run: Run): string {
    const cached = this.readCache(kind, run);
    if (cached !== undefined) return cached;
    const { store } = this;
    const made =
      kind === "coverage" ? compact(snapshotOfRun(store, run.id)) : timingsOfRun(store, run.id);
    return this.remember(kind, run, JSON.stringify(made));
  }

  /** Writes the runs' digests into a report. `own` is that of the run being published. */
  async publish(
    kind: ReportKind,
    folder: ReportFolder,
    own: string,
    previous: Run | undefined,
  ): Promise<StoredRun[]> {
    const isOwn = (run: Run): boolean => run.id === this.run.id;
    const runs = this.runs.filter((run) => kind === "coverage" || run.settings.performance);
    const carried = this.nearest(runs);
    const stored: StoredRun[] = [];
    for (const run of runs) {
      const { id, backend, startedAt, selection } = run;
      const models = this.store.counts(id);
      const pending = run.plannedModels - Object.values(models).reduce((a, b) => a + b);
      models.error += pending;
      const included = isOwn(run) || carried.has(run) || run === previous;
      const file = included ? digestFile(run) : undefined;
      // `serve` reads the other runs from the store when a page asks for one.
      if (file && (isOwn(run) || !this.served)) {
        folder.writeData(
          file,
          isOwn(run) ? this.remember(kind, this.run, own) : this.digest(kind, run),
        );
        await setImmediate();
      }
      const state = stateOf(this.store.dataDir, run);
      const unreached = pending + this.store.countLost(id);
      stored.push({ id, backend, startedAt, selection, state, models, unreached, file });
    }
    return stored;
  }

  private position(): number {
    return this.runs.findIndex((other) => other.id === this.run.id);
  }

  private nearest(runs: readonly Run[]): Set<Run> {
    const distance = (run: Run): number =>
      Math.abs(Date.parse(run.startedAt) - Date.parse(this.run.startedAt));
    let models = 0;
    const fits = (run: Run): boolean => {
      models += selectedCount(run);
      return models <= MAX_MODELS;
    };
    return new Set(
      runs
        .toSorted((a, b) => distance(a) - distance(b))
        .slice(0, MAX_RUNS)
        .filter(fits),
    );
  }

  private cachePath(kind: ReportKind, run: Run): string {
    const name = hashText(
      JSON.stringify([DIGEST_VERSION, kind, run, this.store.counts(run.id, SELECTED_CHECKS)]),
    );
    return join(this.store.dataDir, "report-cache", name);
  }

  /** An entry starts with the hash of its content, so a damaged one is made again. */
  private readCache(kind: ReportKind, run: Run): string | undefined {
    try {
      const entry = readFileSync(this.cachePath(kind, run), "utf8");
      return hashText(entry.slice(64)) === entry.slice(0, 64) ? entry.slice(64) : undefined;
    } catch {
      return undefined;
    }
  }

  private remember(kind: ReportKind, run: Run, json: string): string {
    if (run.state === "running") return json;
    const path = this.cachePath(kind, run);
    try {
      mkdirSync(dirname(path), { recursive: true });
      writeFileAtomic.sync(path, hashText(json) + json, { fsync: false });
    } catch {
      // A read-only or full store can still be published, only more slowly.
    }
    return json;
  }
}
