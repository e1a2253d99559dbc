import { causesOf } from "../expectations/causes.js";
import type { Result } from "../protocol/results.js";
import type { Fix, OperatorUse } from "./formats.js";

/** Groups a run's failures by cause, one model at a time. */
export class FixList {
  private readonly fixes = new Map<string, Fix>();

  add(result: Result): void {
    const causes = causesOf(result);
    const downloads = result.downloads ?? 0;
    for (const cause of causes) {
      const fix = this.fixes.get(cause.title) ?? {
        ...cause,
        unblocks: 0,
        unblocksDownloads: 0,
        affectsDownloads: 0,
        models: [],
      };
      this.fixes.set(cause.title, fix);
      fix.models.push(result.key);
      fix.affectsDownloads += downloads;
      if (causes.length > 1) continue;
      fix.unblocks += 1;
      fix.unblocksDownloads += downloads;
    }
  }

  ranked(): Fix[] {
    return [...this.fixes.values()].sort(
      (a, b) =>
        b.unblocks - a.unblocks ||
        b.unblocksDownloads - a.unblocksDownloads ||
        b.models.length - a.models.length ||
        b.affectsDownloads - a.affectsDownloads,
    );
  }
}

/** Which ATen operators the exported graphs use, and which of them a passing model exercises. */
export class OperatorCoverage {
  private readonly uses = new Map<string, OperatorUse>();
  private readonly sets = new Map<string, number>();

  /** Returns the number of the model's set of operators. */
  add({ graph, status }: Result): number | undefined {
    if (!graph) return undefined;
    for (const [op, { count, support }] of Object.entries(graph.operators)) {
      const use = this.uses.get(op) ?? { op, support, models: 0, passingModels: 0, calls: 0 };
      this.uses.set(op, use);
      use.models += 1;
      use.calls += count;
      if (status === "pass") use.passingModels += 1;
    }
    const set = JSON.stringify(Object.keys(graph.operators).sort());
    if (!this.sets.has(set)) this.sets.set(set, this.sets.size);
    return this.sets.get(set);
  }

  /** Each set, as positions in `ranked`. */
  setsWithin(ranked: readonly OperatorUse[]): number[][] {
    const positions = new Map(ranked.map(({ op }, position) => [op, position]));
    const namesOf = (set: string): string[] => JSON.parse(set);
    return [...this.sets.keys()].map((set) =>
      namesOf(set).flatMap((op) => positions.get(op) ?? []),
    );
  }

  /** Missing first, then those that no passing model exercises, then the most used. */
  ranked(): OperatorUse[] {
    const urgency = (use: OperatorUse): number =>
      use.support === "missing" ? 2 : Number(use.passingModels === 0);
    return [...this.uses.values()].sort(
      (a, b) => urgency(b) - urgency(a) || b.models - a.models || b.calls - a.calls,
    );
  }
}
