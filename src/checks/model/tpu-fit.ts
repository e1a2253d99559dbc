// Whether a model's graph compiles for real TPUs, and fits in their memory.
import { join } from "node:path";
import { TpuCompile } from "../../protocol/performance.js";
import type { CaseKey, Reply } from "../../protocol/runner.js";
import type { TpuTarget, Workload } from "../../protocol/vocabulary.js";
import { runtimeVariables } from "../../machine/environment.js";
import { type Runner, RunnerFailure } from "../../machine/runner.js";
import { CHIPS } from "../../tpu-compiler/chips.js";
import { compileForTpu } from "../../tpu-compiler/compile.js";
import { outcomeOf } from "../shared/outcome.js";
import { fileDigest } from "../../machine/content-cache.js";
import { orFailure, type Workspace } from "./workspace.js";

/** TorchTPU tries a program that was refused again and again, in smaller pieces. */
const MOST_PROGRAMS_ASKED_ABOUT = 3;

export interface Lowered {
  workload: Workload;
  file: string;
  reply: Reply<"graph"> | RunnerFailure;
}

/** The runner must not be used again: it has compiled a stub under the real program's name. */
export async function lower(
  workspace: Workspace,
  runner: Promise<Runner>,
  key: CaseKey,
): Promise<Lowered> {
  const file = join(await workspace.newFolder(), "graph.mlir");
  const [precision = "medium"] = workspace.settings.precisions;
  const request = { case: key, precision, file };
  const reply = await orFailure(
    runner.then((r) => r.request("graph", request, workspace.onHost("export"))),
  );
  return { workload: key.workload, file, reply };
}

/** An exported training step would hold the forward pass only, and so understate the memory. */
export function isCompilable({ workload, variant }: Omit<CaseKey, "folder">): boolean {
  return workload !== "train" && variant !== "dynamic";
}

/** From the config alone, at full size, for a model whose weights are absent or too large. */
export async function compileWeightless(workspace: Workspace): Promise<TpuCompile[]> {
  const results: TpuCompile[] = [];
  const chosen = workspace.settings.workloads.filter((w) => w === "forward" || w === "bfloat16");
  for (const workload of chosen) {
    const runner = workspace
      .start({ role: "device", weightless: true })
      .then((started) => started.runner);
    const lowered = await lower(workspace, runner, {
      workload,
      variant: "default",
      folder: workspace.folder,
    });
    await runner.then(
      (started) => workspace.retire(started),
      () => {},
    );
    results.push(...(await compileLowered(workspace, lowered)));
  }
  return results;
}

export async function compileLowered(
  workspace: Workspace,
  { workload, file, reply }: Lowered,
): Promise<TpuCompile[]> {
  const shape = reply instanceof RunnerFailure ? "unknown" : reply.inputs;
  const holdsFor = { workload, shape, dtype: workload === "bfloat16" ? "bfloat16" : "float32" };
  const failure =
    reply instanceof RunnerFailure
      ? reply
      : reply.notLowered &&
        RunnerFailure.raised(reply.notLowered, "export", workspace.settings.backend);
  const results: TpuCompile[] = [];
  for (const target of workspace.settings.tpuTargets) {
    if (failure) {
      const { status, reason, message } = outcomeOf(failure, "device");
      // The compiler never saw the graph, so this says nothing of the target.
      const outcome = { status: status === "fail" ? "skip" : status, reason, message } as const;
      results.push({ target, ...holdsFor, ...outcome, hbmCapacityBytes: CHIPS[target].hbmBytes });
    } else {
      results.push(...(await compileOnce(workspace, file, target, holdsFor)));
    }
  }
  return results;
}

async function compileOnce(
  workspace: Workspace,
  program: string,
  target: TpuTarget,
  holdsFor: Pick<TpuCompile, "workload" | "shape" | "dtype">,
): Promise<TpuCompile[]> {
  const { cache, conditions, toolchain } = workspace.machine;
  const { harness, packages } = conditions;
  const key = [
    harness,
    packages.libtpu,
    runtimeVariables(),
    await fileDigest(program),
    target,
    holdsFor,
  ];
  // Compile time is a cold measurement, which no cache may serve.
  const reuse = !workspace.settings.fresh && !workspace.settings.performance;
  const known = reuse ? await cache.get("tpu-compiles", key, TpuCompile.array()) : undefined;
  if (known) return known.value;
  const results = await workspace.apartFromTimings(() =>
    compileForTpu({
      ...holdsFor,
      program,
      targets: [target],
      libtpu: toolchain.libtpu,
      client: toolchain.tpuClient,
      signal: workspace.signal,
      timeoutMs: workspace.onHost("compile").timeoutSeconds * 1000,
    }),
  );
  if (results.every(isSettled)) await cache.put("tpu-compiles", key, results);
  return results;
}

/** What the real TPU compiler says against any of these programs, which the CPU plugin could not take. */
export async function tpuRefusalOf(
  workspace: Workspace,
  programs: string[],
): Promise<string | undefined> {
  const [target = "v6e"] = workspace.settings.tpuTargets;
  const holdsFor = { workload: "forward", shape: "", dtype: "" } as const;
  for (const program of programs.slice(0, MOST_PROGRAMS_ASKED_ABOUT)) {
    const [result] = await compileOnce(workspace, program, target, holdsFor);
    // A larger chip may hold what this one cannot.
    if (result?.status === "fail" && result.reason !== "too-large") return result.message;
  }
  return undefined;
}

/** Whether the same compilation would end in the same way. */
export function isSettled({ status, reason = "" }: TpuCompile): boolean {
  return status !== "error" && !["crash", "timeout", "out-of-memory"].includes(reason);
}
