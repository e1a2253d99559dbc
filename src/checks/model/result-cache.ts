// Whole results, reused only while nothing that could change them has changed.
import { join } from "node:path";
import { z } from "zod";
import type { LocalModel } from "../../sources/hub/materialize.js";
import type { Job } from "../../protocol/job.js";
import { Artifact, ModelResult } from "../../protocol/results.js";
import { runtimeVariables } from "../../machine/environment.js";
import { isIntact, Seal } from "../shared/dependencies.js";
import type { Machine } from "../../machine/machine.js";
import { isSettled } from "./tpu-fit.js";
import type { Findings } from "./cases.js";
import type { Workspace } from "./workspace.js";

const Entry = z.object({
  findings: ModelResult.pick({ info: true, graph: true, tpuCompile: true, cells: true }).extend({
    functionError: z.number().optional(),
  }),
  artifacts: z.array(Artifact.pick({ kind: true, name: true })),
  seal: Seal,
});

export interface Recalled {
  findings: Findings;
  artifacts: Workspace["artifacts"];
}

function keyOf(
  { conditions, toolchain }: Machine,
  { model: spec, settings }: Job,
  model: LocalModel,
): unknown {
  const {
    modes,
    precisions,
    workloads,
    inputs,
    tpuTargets,
    allowRemoteCode,
    allowPickle,
    timeoutSeconds,
  } = settings;
  return [
    [conditions, toolchain.installationStamp, runtimeVariables()],
    [
      spec.key,
      model.kind,
      model.revision,
      model.kind === "script" ? [model.location, process.cwd()] : "",
    ],
    [
      modes,
      precisions,
      workloads,
      inputs,
      tpuTargets,
      allowRemoteCode,
      allowPickle,
      timeoutSeconds,
    ],
  ];
}

export async function recallResult(
  machine: Machine,
  job: Job,
  model: LocalModel,
): Promise<Recalled | undefined> {
  if (job.settings.fresh || !job.settings.reuseResults) return undefined;
  const known = await machine.cache.get("results", keyOf(machine, job, model), Entry);
  if (!known) return undefined;
  const { findings, artifacts, seal } = known.value;
  if (!(await isIntact(seal))) return undefined;
  const located = artifacts.map((artifact, index) => ({
    ...artifact,
    path: join(known.folder, String(index)),
  }));
  return { findings, artifacts: located };
}

/** A failure is never kept, so that each is confirmed by a run of its own. */
export async function keepResult(
  workspace: Workspace,
  { info, graph, tpuCompile, cells, functionError }: Findings,
): Promise<void> {
  const settled = cells.every(({ status }) => status === "pass" || status === "skip");
  const seal = settled && tpuCompile.every(isSettled) && (await workspace.dependencies.seal());
  if (!seal) return;
  const artifacts = workspace.artifacts.filter(({ kind }) => kind !== "profile");
  const entry: z.infer<typeof Entry> = {
    findings: { info, graph, tpuCompile, cells, functionError },
    artifacts: artifacts.map(({ kind, name }) => ({ kind, name })),
    seal,
  };
  const sources = Object.fromEntries(artifacts.map(({ path }, index) => [String(index), path]));
  await workspace.machine.cache.put(
    "results",
    keyOf(workspace.machine, workspace.job, workspace.model),
    entry,
    sources,
  );
}
