import { plainPath } from "../lib/text.js";
import type { Conditions } from "../protocol/conditions.js";
import type { InputSettings } from "../protocol/job.js";
import type { CellResult, Result } from "../protocol/results.js";
import type { Backend } from "../protocol/vocabulary.js";

/** As much of a cell as a comparison reads. */
export interface CellSnapshot
  extends Pick<CellResult, "status" | "reason" | "error" | "limit" | "flaky"> {
  /** Its `cellId`. */
  id: string;
  known?: boolean;
  /** Of an operator: each kind of sample that fails, with its reason. */
  faults?: string[];
}

export interface ModelSnapshot
  extends Pick<Result, "id" | "key" | "status" | "reason" | "message" | "revision"> {
  /** In words, where only a part of it was checked. */
  slice?: string;
  graph?: string;
  blame?: string;
  /** Planned, but the run holds no result for it. */
  noResult?: boolean;
  cells: CellSnapshot[];
}

export interface RunHeader {
  id: string;
  backend: Backend;
  startedAt?: string;
  inputs?: InputSettings;
  conditions?: Conditions;
}

/** A run without its statistics and logs: small enough to hold two of any size in memory. */
export interface RunSnapshot {
  run: RunHeader;
  /** Then the operators, which `isOperator` tells apart. */
  models: ModelSnapshot[];
}

export interface ModelPair<Model> {
  before?: Model;
  after?: Model;
}

/**
 * Pairs models by key, and the rest by id: a local model's key can hold the path of a checkout,
 * which differs between the machine that made a baseline and the one that reads it.
 */
export function pairModels<Model extends Pick<Result, "id" | "key">>(
  before: readonly Model[],
  after: readonly Model[],
): ModelPair<Model>[] {
  const afterKeys = new Set(after.map((model) => model.key));
  const byKey = new Map(before.map((model) => [model.key, model]));
  const strays = before.filter((model) => !afterKeys.has(model.key));
  const byId = new Map(strays.map((model) => [plainPath(model.id), model]));
  const unpaired = new Set(before);

  const pairs = after.map((model): ModelPair<Model> => {
    const match = byKey.get(model.key) ?? byId.get(plainPath(model.id));
    return match && unpaired.delete(match) ? { before: match, after: model } : { after: model };
  });
  return pairs.concat([...unpaired].map((model) => ({ before: model })));
}
