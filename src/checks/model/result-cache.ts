// Whole results, reused only while nothing that could change them has changed.
import { join } from "node:path";
import { z } from "zod";
import { runtimeVariables } from "../../machine/environment.js";
import type { Machine } from "../../machine/machine.js";
import type { Job } from "../../protocol/job.js";
import { Artifact, Result } from "../../protocol/results.js";
import type { LocalModel } from "../../sources/hub/materialize.js";
import { isIntact, Seal } from "../shared/dependencies.js";
import type { Findings } from "./cases.js";
import { isSettled } from "./tpu-fit.js";
import type { Workspace } from "./workspace.js";

const Entry = z.object({
  findings: Result.pick({
    info: true,
    graph: true,
    tpuCompile: true,
    cells: true,
    porting: true,
    missingOperators: true,
  }).extend({
    functionError: z.number().optional(),
  }),
  artifacts: z.array(Artifact.pick({ kind: true, name: true })),
  seal: Seal,
});

export interface Recalled {
  findings: Findings;
  artifacts: Workspace["artifacts"];
}

function keyOf(machine: Machine, { subject, settings }: Job, model: LocalModel): unknown {
  // All else counts, so that a setting added later cannot be forgotten.
  const { performance, profile, fresh, reuseResults, errorBudget, ...deciding } = settings;
  const place = model.kind === "script" ? [model.location, process.cwd()] : "";
  return [
    [machine.conditions, machine.toolchain.installationStamp, runtimeVariables()],
    [subject.key, model.kind, model.revision, model.libraries, place],
    { ...deciding, hubCacheBytes: undefined },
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
  { blame, performance, ...findings }: Findings,
): Promise<void> {
  const { cells, tpuCompile } = findings;
  const settled = cells.every(({ status }) => status === "pass" || status === "skip");
  const seal = settled && tpuCompile.every(isSettled) && (await workspace.dependencies.seal());
  if (!seal) return;
  const artifacts = workspace.artifacts.filter(({ kind }) => kind !== "profile");
  const entry: z.infer<typeof Entry> = {
    findings,
    artifacts: artifacts.map(({ kind, name }) => ({ kind, name })),
    seal,
  };
  const sources = Object.fromEntries(artifacts.map(({ path }, index) => [String(index), path]));
  const { machine, job, model } = workspace;
  await machine.cache.put("results", keyOf(machine, job, model), entry, sources);
}
