import { causesOf, type Occurrence } from "../expectations/causes.js";
import { isOperator } from "../protocol/operators.js";
import type { Result } from "../protocol/results.js";
import type { Fix } from "./formats.js";
import { OperatorCoverage } from "./operator-coverage.js";

/** Groups a run's failures by cause, one model or operator at a time. */
export class FixList {
  private readonly fixes = new Map<string, Fix>();

  add(result: Result): Occurrence[] {
    const causes = causesOf(result);
    const downloads = result.downloads ?? 0;
    for (const { title, reason, op } of causes) {
      const fix = this.fixes.get(title) ?? {
        ...{ title, reason, op },
        ...{ unblocks: 0, unblocksDownloads: 0, affectsDownloads: 0, models: [] },
      };
      this.fixes.set(title, fix);
      if (isOperator(result)) {
        fix.operators = [...(fix.operators ?? []), result.key];
        continue;
      }
      fix.models.push(result.key);
      fix.affectsDownloads += downloads;
      if (causes.length > 1) continue;
      fix.unblocks += 1;
      fix.unblocksDownloads += downloads;
    }
    return causes;
  }

  /** What breaks models comes first, then what models rely on, then what is silently wrong. */
  ranked(coverage = new OperatorCoverage()): Fix[] {
    const weights = (fix: Fix): number[] => [
      ...[fix.unblocks, fix.unblocksDownloads, fix.models.length, fix.affectsDownloads],
      ...[fix.dependents?.models ?? 0, fix.dependents?.downloads ?? 0],
      ...(fix.operators ? [Number(fix.reason === "mismatch"), fix.operators.length] : [0, 0]),
    ];
    const order = (a: number[], b: number[]): number =>
      b.map((weight, at) => weight - (a[at] ?? 0)).find(Boolean) ?? 0;
    return [...this.fixes.values()]
      .map((fix) => (fix.op ? { ...fix, dependents: coverage.dependents([fix.op]) } : fix))
      .sort((a, b) => order(weights(a), weights(b)));
  }
}
