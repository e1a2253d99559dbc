// What sets operators apart from models. It needs no zod, so that the reports can read it too.
import { plural } from "../lib/text.js";

export const OPERATOR_PREFIX = "op:";

/** In the order in which they are tried. runners/tpucheck_runner/operators/samples.py makes them. */
export const SAMPLE_KINDS = {
  stock: "PyTorch's own samples",
  reference: "PyTorch's reference inputs",
  integers: "integers and booleans",
  ranges: "a wide range of values",
  kinks: "zeros, ties and kinks",
  extremes: "huge and tiny values",
  "non-finite": "infinities and NaN",
  strided: "tensors that are not contiguous",
  conjugated: "lazily conjugated tensors",
  empty: "empty tensors",
  "in-place": "the in-place form",
  out: "the out= form",
  scalars: "nearby scalar arguments",
  frozen: "inputs of which only some take a gradient",
};
export type SampleKind = keyof typeof SAMPLE_KINDS;

export function isOrdinary(kind: SampleKind): boolean {
  return kind === "stock" || kind === "reference";
}

/** What fails on ordinary samples fails on special ones too, which then tell nothing more. */
export function distinctFaults<Fault extends { kind: SampleKind; reason: string; op?: string }>(
  faults: readonly Fault[],
): Fault[] {
  const covers = (first: Fault, later: Fault): boolean =>
    first.reason === later.reason &&
    first.op === later.op &&
    (isOrdinary(first.kind) || first.reason === "unsupported-op");
  return faults.filter((fault, at) => !faults.slice(0, at).some((first) => covers(first, fault)));
}

/** `aten::add`, from `aten.add.Tensor` or `aten::add.out`: messages and graphs name other overloads. */
export function operatorName(op: string): string {
  const match = /^(\w+)(?:::|\.)(\w+)/.exec(op);
  return match ? `${match[1]}::${match[2]}` : op;
}

export function operatorsIn(message: string | undefined): string[] {
  return (message?.match(/\baten(?:::|\.)\w+/g) ?? []).map(operatorName);
}

export function isOperator({ key }: { key: string }): boolean {
  return key.startsWith(OPERATOR_PREFIX);
}

/** The models, then the operators. A kind that has none is left out, unless both have none. */
export function byKind<T extends { key: string }>(
  subjects: readonly T[],
): [noun: "model" | "operator", subjects: T[]][] {
  const operators = subjects.filter(isOperator);
  const models = subjects.filter((each) => !isOperator(each));
  if (operators.length === 0) return [["model", models]];
  return models.length === 0
    ? [["operator", operators]]
    : [
        ["model", models],
        ["operator", operators],
      ];
}

/** For example `2 models`, or `2 models and 1 operator`. */
export function describeSubjects(models: number, operators = 0): string {
  if (operators === 0) return plural(models, "model");
  return `${models > 0 ? `${plural(models, "model")} and ` : ""}${plural(operators, "operator")}`;
}

export function countSubjects(subjects: readonly { key: string }[]): string {
  const operators = subjects.filter(isOperator).length;
  return describeSubjects(subjects.length - operators, operators);
}
