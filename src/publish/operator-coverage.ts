import { operatorName } from "../protocol/operators.js";
import type { Result } from "../protocol/results.js";
import type { Dependents, OperatorUse } from "./formats.js";

interface OperatorSet extends Dependents {
  position: number;
  ops: string[];
}

/** Which ATen operators the exported graphs use, and which of them a passing model exercises. */
export class OperatorCoverage {
  private readonly uses = new Map<string, OperatorUse>();
  private readonly sets = new Map<string, OperatorSet>();
  private readonly setsByName = new Map<string, Set<OperatorSet>>();

  /** Returns the number of the model's set of operators. */
  add({ graph, status, downloads = 0 }: Result): number | undefined {
    if (!graph) return undefined;
    for (const [op, { count, support }] of Object.entries(graph.operators)) {
      const use = this.uses.get(op) ?? { op, support, models: 0, passingModels: 0, calls: 0 };
      this.uses.set(op, use);
      use.models += 1;
      use.calls += count;
      use.downloads = (use.downloads ?? 0) + downloads;
      if (status === "pass") use.passingModels += 1;
    }
    const set = this.setOf(Object.keys(graph.operators).sort());
    set.models += 1;
    set.downloads += downloads;
    return set.position;
  }

  /** Each set, as positions in `ranked`. */
  setsWithin(ranked: readonly OperatorUse[]): number[][] {
    const positions = new Map(ranked.map(({ op }, position) => [op, position]));
    return [...this.sets.values()].map(({ ops }) => ops.flatMap((op) => positions.get(op) ?? []));
  }

  /** Takes names such as `aten::add`. A model counts once, whichever overloads it uses. */
  dependents(names: readonly string[]): Dependents {
    const total = { models: 0, downloads: 0 };
    for (const set of new Set(names.flatMap((name) => [...(this.setsByName.get(name) ?? [])]))) {
      total.models += set.models;
      total.downloads += set.downloads;
    }
    return total;
  }

  /** Missing first, then those that no passing model exercises, then the most used. */
  ranked(): OperatorUse[] {
    const urgency = (use: OperatorUse): number =>
      use.support === "missing" ? 2 : Number(use.passingModels === 0);
    return [...this.uses.values()].sort(
      (a, b) => urgency(b) - urgency(a) || b.models - a.models || b.calls - a.calls,
    );
  }

  private setOf(ops: string[]): OperatorSet {
    const known = this.sets.get(ops.join());
    if (known) return known;
    const set = { position: this.sets.size, ops, models: 0, downloads: 0 };
    this.sets.set(ops.join(), set);
    for (const name of ops.map(operatorName))
      this.setsByName.set(name, (this.setsByName.get(name) ?? new Set()).add(set));
    return set;
  }
}
