// Finds a small set of modules that need more than medium, by trying mixes on the device.

import type { Machine } from "../../machine/machine.js";
import { EnvironmentError } from "../../protocol/errors.js";
import type { Job, ModelSpec } from "../../protocol/job.js";
import type { Reply } from "../../protocol/runner.js";
import { PRECISIONS, type Precision } from "../../protocol/vocabulary.js";
import { type Case, casesOf, DEFAULT_WORKLOAD } from "../../protocol/workloads.js";
import { materialize } from "../../sources/hub/materialize.js";
import { errorOnTpu } from "../../verdict/advice.js";
import { CellExecutor } from "./cell-executor.js";
import { withKernelLibraries } from "./kernel-libraries.js";
import { consultOracle } from "./oracle.js";
import { slice } from "./slicing.js";
import { ModelWorkspace } from "./workspace.js";

/** Each mix costs one run of the model. */
const MOST_MIXES = 150;

export interface Advice {
  levels: { precision: Precision; error: number }[];
  /** What a TPU's own exp, log and tanh may add. Every error here includes it. */
  functionError?: number;
  /** The cheapest level that meets the budget when the whole model runs at it. */
  precision?: Precision;
  /** Present where running only these modules at that level, and the rest at medium, is enough. */
  mix?: { modules: string[]; error: number; products: number; allProducts: number };
  /** Why some level has no error to show. */
  problems: string[];
}

type Modules = Reply<"listModules">;

/** Splits each raised module into those that it calls, and drops what the budget can spare. */
export async function narrow(
  modules: Modules,
  meetsBudget: (raised: string[]) => Promise<boolean>,
): Promise<string[]> {
  let raised = [""];
  let mixes = 0;
  const accept = async (candidate: string[]): Promise<boolean> => {
    const accepted = mixes++ < MOST_MIXES && (await meetsBudget(candidate));
    if (accepted) raised = candidate;
    return accepted;
  };
  const childrenOf = (name: string): string[] =>
    modules.filter((m) => m.caller === name).map((m) => m.name);
  const visited = [""];
  for (const name of visited) {
    const children = childrenOf(name);
    if (
      children.length === 0 ||
      !(await accept([...raised.filter((n) => n !== name), ...children]))
    )
      continue;
    for (const child of children) {
      if (!(await accept(raised.filter((n) => n !== child)))) visited.push(child);
    }
  }
  // One name is easier to use than all of its children's.
  for (const name of visited.toReversed()) {
    const children = childrenOf(name);
    if (children.length > 0 && children.every((child) => raised.includes(child))) {
      raised = [...raised.filter((n) => !children.includes(n)), name];
    }
  }
  return modules.map(({ name }) => name).filter((name) => raised.includes(name));
}

async function search(executor: CellExecutor, budget: number): Promise<Advice> {
  const functionError = await executor.oracle.functionError();
  const advice: Advice = { levels: [], functionError, problems: [] };
  for (const precision of PRECISIONS) {
    const { status, message, outputs } = await executor.run({ mode: "strict", precision });
    if (status === "pass")
      advice.levels.push({ precision, error: errorOnTpu(outputs, functionError) });
    else advice.problems.push(`${precision}: ${status}. ${message}`);
  }
  if (advice.levels.length === 0)
    throw new EnvironmentError(`No precision passes. ${advice.problems[0]}`);
  const level = advice.levels.find(({ error }) => error <= budget)?.precision;
  if (level === undefined || level === "medium") return { ...advice, precision: level };

  const errorOf = async (names: string[]): Promise<number> => {
    const raised = Object.fromEntries(names.map((name) => [name, level]));
    const { status, outputs } = await executor.run({ mode: "strict", precision: "medium" }, raised);
    return status === "pass" ? errorOnTpu(outputs, functionError) : Number.POSITIVE_INFINITY;
  };
  const all = await executor.ask("listModules", { case: executor.oracle.forRunner });
  const modules = await narrow(all, async (names) => (await errorOf(names)) <= budget);
  const error = await errorOf(modules);
  if (modules.includes("") || error > budget) return { ...advice, precision: level };
  const count = (names: string[]): number =>
    all.reduce((n, m) => n + (names.includes(m.name) ? m.products : 0), 0);
  return {
    ...advice,
    precision: level,
    mix: { modules, error, products: count(modules), allProducts: count([""]) },
  };
}

export async function advise(
  machine: Machine,
  job: Job<ModelSpec>,
  signal: AbortSignal,
): Promise<Advice> {
  const model = await materialize(job.subject, job.settings, { signal, onProgress: () => {} });
  const attempt = async (libraries?: string): Promise<Advice | Error> => {
    const workspace = new ModelWorkspace(machine, job, { ...model, libraries }, signal);
    const [which] = casesOf({ workloads: [DEFAULT_WORKLOAD] }) as [Case];
    return slice(workspace, () => {})
      .then(() => consultOracle(workspace, which, () => {}))
      .then((oracle) => search(new CellExecutor(workspace, oracle), job.settings.errorBudget))
      .catch((error: Error) => error)
      .finally(() => workspace.close());
  };
  const errorsOf = (outcome: Advice | Error): Error[] =>
    outcome instanceof Error ? [outcome] : [];
  const outcome = await withKernelLibraries(machine, attempt, errorsOf).finally(() =>
    model.release(),
  );
  if (outcome instanceof Error) throw outcome;
  return outcome;
}
