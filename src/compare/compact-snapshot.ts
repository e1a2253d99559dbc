import { shortened } from "../lib/text.js";
import type { CellSnapshot, ModelSnapshot, RunHeader, RunSnapshot } from "./snapshot.js";

/** What many cells of a run have in common. */
type CellKind = Omit<CellSnapshot, "error" | "limit">;
type CompactCell = [kind: number, error?: number, limit?: number];

/** A snapshot at a quarter of its size in JSON, since a report carries one for each stored run. */
export interface CompactSnapshot {
  run: RunHeader;
  kinds: CellKind[];
  models: (Omit<ModelSnapshot, "cells"> & { cells: CompactCell[] })[];
}

export function compact({ run, models }: RunSnapshot): CompactSnapshot {
  const kinds: CellKind[] = [];
  const positions = new Map<string, number>();
  const compactCell = (cell: CellSnapshot): CompactCell => {
    const { id, status, reason, known, flaky, faults, error, limit } = cell;
    const name = `${id} ${status} ${reason} ${known} ${flaky} ${faults}`;
    const kind =
      positions.get(name) ?? kinds.push({ id, status, reason, known, flaky, faults }) - 1;
    positions.set(name, kind);
    if (error === undefined) return [kind];
    return limit === undefined
      ? [kind, shortened(error)]
      : [kind, shortened(error), shortened(limit)];
  };
  const compacted = models.map((model) => ({ ...model, cells: model.cells.map(compactCell) }));
  return { run, kinds, models: compacted };
}

export function expandModel(
  { kinds }: CompactSnapshot,
  model: CompactSnapshot["models"][number],
): ModelSnapshot {
  const cells = model.cells.map(([kind, error, limit]) => {
    const { id, status, reason, known, flaky, faults } = kinds[kind] as CellKind;
    return { id, status, reason, error, limit, known, flaky, faults };
  });
  return { ...model, cells };
}

export function expand(compacted: CompactSnapshot): RunSnapshot {
  return {
    run: compacted.run,
    models: compacted.models.map((model) => expandModel(compacted, model)),
  };
}
