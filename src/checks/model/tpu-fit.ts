// Whether a model's graph compiles for real TPUs, and fits in their memory.

import { join } from "node:path";
import { hashFile } from "../../lib/hash.js";
import { runtimeVariables } from "../../machine/environment.js";
import { orFailure, RunnerFailure, unlessFailed } from "../../machine/failure.js";
import type { RunnerGroup } from "../../machine/runner-group.js";
import type { Kernel } from "../../protocol/facts.js";
import { TpuCompile } from "../../protocol/performance.js";
import type { Reply } from "../../protocol/runner.js";
import type { TpuTarget } from "../../protocol/vocabulary.js";
import { type Case, casesOf, DEFAULT_WORKLOAD } from "../../protocol/workloads.js";
import { CHIPS } from "../../tpu-compiler/chips.js";
import { compileForTpu } from "../../tpu-compiler/compile.js";
import { outcomeOf } from "../shared/outcome.js";
import type { ModelWorkspace } from "./workspace.js";

/** TorchTPU tries a program that was refused again and again, in smaller pieces. */
const MOST_PROGRAMS_ASKED_ABOUT = 3;

export interface Lowered {
  which: Case;
  file: string;
  reply: Reply<"graph"> | RunnerFailure;
}

/**
 * TorchTPU compiles whatever it lowers, and a real chip would refuse a program that is meant for a
 * larger one. So the group must be on the CPU plugin, which compiles a stub under the real
 * program's name, and it must not be used again.
 */
export async function lower(
  workspace: ModelWorkspace,
  group: Promise<RunnerGroup>,
  { case: which, folder }: { case: Case; folder: string },
): Promise<Lowered> {
  const file = join(await workspace.newFolder(), "graph.mlir");
  const [precision = "medium"] = workspace.settings.precisions;
  const request = { case: workspace.runnerCase(which, folder), precision, file };
  const asking = group.then((each) => each.request("graph", request, workspace.onHost("export")));
  return { which, file, reply: await orFailure(asking) };
}

export async function lowerApart(
  workspace: ModelWorkspace,
  what: { case: Case; folder: string },
  weightless?: boolean,
): Promise<Lowered> {
  const group = workspace.start({ role: "emulated", weightless }).then(({ group }) => group);
  const lowered = await lower(workspace, group, what);
  await unlessFailed(group.then((started) => workspace.retire(started)));
  return lowered;
}

/** From the config alone, at full size, for a model whose weights are absent or too large. */
export async function compileWeightless(workspace: ModelWorkspace): Promise<TpuCompile[]> {
  const results: TpuCompile[] = [];
  for (const which of casesOf(workspace.settings)) {
    if (which.compilesFrom !== "config") continue;
    const lowered = await lowerApart(workspace, { case: which, folder: workspace.folder }, true);
    results.push(...(await compileLowered(workspace, lowered)));
  }
  return results;
}

export async function compileLowered(
  workspace: ModelWorkspace,
  { which: { workload, dtype }, file, reply }: Lowered,
): Promise<TpuCompile[]> {
  const { tpuTargets, backend } = workspace.settings;
  const broke = reply instanceof RunnerFailure;
  const holdsFor = { workload, dtype, shape: broke ? "unknown" : reply.inputs };
  const failure = broke
    ? reply
    : reply.notLowered && RunnerFailure.raised(reply.notLowered, "export", backend);
  if (!failure) return compileOnce(workspace, file, tpuTargets, holdsFor);
  const { status, reason, message } = outcomeOf(failure, "device");
  // The compiler never saw the graph, so this says nothing of the target.
  const outcome = {
    ...holdsFor,
    status: status === "fail" ? "skip" : status,
    reason,
    message,
  } as const;
  return tpuTargets.map((target) => ({
    target,
    ...outcome,
    hbmCapacityBytes: CHIPS[target].hbmBytes,
  }));
}

/** By itself, since a model that calls it may not be exportable, and a refusal then has a name. */
export async function compileKernel(
  workspace: ModelWorkspace,
  { workload, dtype }: Case,
  { name, inputs, file }: Kernel,
): Promise<TpuCompile[]> {
  const holdsFor = { workload, dtype, shape: inputs };
  const results = await compileOnce(workspace, file, workspace.settings.tpuTargets, holdsFor);
  return results.map(({ hbmBytes, estimates, ...result }) => ({ ...result, kernel: name }));
}

async function compileOnce(
  workspace: ModelWorkspace,
  program: string,
  targets: TpuTarget[],
  holdsFor: Pick<TpuCompile, "workload" | "shape" | "dtype">,
): Promise<TpuCompile[]> {
  const { machine, settings, signal, folder } = workspace;
  const { cache, conditions, toolchain } = machine;
  const compiler = [conditions.harness, conditions.packages.libtpu, runtimeVariables()];
  const key = [compiler, await hashFile(program), holdsFor];
  const results = new Map<TpuTarget, TpuCompile>();
  // Compile time is a cold measurement, which no cache may serve.
  for (const target of settings.fresh || settings.performance ? [] : targets) {
    const known = await cache.get("tpu-compiles", [key, target], TpuCompile);
    if (known) results.set(target, known.value);
  }
  const missing = targets.filter((target) => !results.has(target));
  const timeoutMs = workspace.onHost("compile").timeoutSeconds * 1000;
  const { libtpu, tpuClient: client } = toolchain;
  const limits = { folder, signal, timeoutMs };
  const options = { ...holdsFor, ...limits, program, targets: missing, libtpu, client };
  const compile = (): Promise<TpuCompile[]> => compileForTpu(options);
  for (const result of missing.length > 0 ? await workspace.apartFromTimings(compile) : []) {
    results.set(result.target, result);
    if (isSettled(result)) await cache.put("tpu-compiles", [key, result.target], result);
  }
  return targets.flatMap((target) => results.get(target) ?? []);
}

/** What the real TPU compiler says against any of these programs, which the CPU plugin could not take. */
export async function tpuRefusalOf(
  workspace: ModelWorkspace,
  programs: string[],
): Promise<string | undefined> {
  const [target = "v6e"] = workspace.settings.tpuTargets;
  const holdsFor = { workload: DEFAULT_WORKLOAD, shape: "", dtype: "" };
  for (const program of programs.slice(0, MOST_PROGRAMS_ASKED_ABOUT)) {
    const [result] = await compileOnce(workspace, program, [target], holdsFor);
    // A larger chip may hold what this one cannot.
    if (result?.status === "fail" && result.reason !== "too-large") return result.message;
  }
  return undefined;
}

/** Whether the same compilation would end in the same way. */
export function isSettled({ status, reason = "" }: TpuCompile): boolean {
  return status !== "error" && !["crash", "timeout", "out-of-memory"].includes(reason);
}
