// Whole results, reused only while nothing that could change them has changed.
import { stat } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import type { LocalModel } from "../hub/materialize.js";
import type { Job } from "../protocol/job.js";
import { Artifact, ModelResult } from "../protocol/results.js";
import { digest, fileDigest } from "./content-cache.js";
import type { Machine } from "./machine.js";
import { isSettled } from "./tpu-fit.js";
import type { Findings } from "./validation.js";
import type { Workbench } from "./workbench.js";

const Entry = z.object({
  findings: ModelResult.pick({ info: true, graph: true, tpuCompile: true, cells: true }),
  artifacts: z.array(Artifact.pick({ kind: true, name: true })),
  files: z.array(z.string()),
  variables: z.array(z.string()),
  /** Of those files and variables. */
  state: z.string(),
});

export interface Recalled {
  findings: Findings;
  artifacts: Workbench["artifacts"];
}

function keyOf(
  { conditions }: Machine,
  { model: spec, settings }: Job,
  model: LocalModel,
): unknown {
  const { modes, precisions, workloads, inputs, tpuTargets, allowRemoteCode, timeoutSeconds } =
    settings;
  return [
    conditions,
    [spec.key, model.kind, model.revision, model.kind === "script" ? model.location : ""],
    [modes, precisions, workloads, inputs, tpuTargets, allowRemoteCode, timeoutSeconds],
  ];
}

async function stateOf(files: string[], variables: string[]): Promise<string> {
  const contents = files.map(async (path) => {
    const status = await stat(path).catch(() => undefined);
    return status?.isFile() ? fileDigest(path).catch(() => "unreadable") : status !== undefined;
  });
  return digest([await Promise.all(contents), variables.map((name) => process.env[name])]);
}

export async function recallResult(
  machine: Machine,
  job: Job,
  model: LocalModel,
): Promise<Recalled | undefined> {
  if (job.settings.fresh || !job.settings.reuseResults) return undefined;
  const known = await machine.cache.get("results", keyOf(machine, job, model), Entry);
  if (!known) return undefined;
  const { findings, artifacts, files, variables, state } = known.value;
  if (state !== (await stateOf(files, variables))) return undefined;
  const located = artifacts.map((artifact, index) => ({
    ...artifact,
    path: join(known.folder, String(index)),
  }));
  return { findings, artifacts: located };
}

/** A failure is never kept, so that each is confirmed by a run of its own. */
export async function keepResult(
  bench: Workbench,
  { info, graph, tpuCompile, cells }: Findings,
): Promise<void> {
  // A skip with a signal is a crash or a timeout inside the CPU plugin.
  const settled = cells.every(
    ({ status, signal }) => status === "pass" || (status === "skip" && !signal),
  );
  if (!settled || !tpuCompile.every(isSettled)) return;
  const artifacts = bench.artifacts.filter(({ kind }) => kind !== "profile");
  const [files, variables] = [[...bench.read.files], [...bench.read.variables]];
  // A file that changed while the model ran may not be the one that it read.
  const changes = files.map((path) => stat(path).catch(() => undefined));
  if ((await Promise.all(changes)).some((now) => now?.isFile() && now.mtimeMs > bench.openedMs))
    return;
  const entry: z.infer<typeof Entry> = {
    findings: { info, graph, tpuCompile, cells },
    artifacts: artifacts.map(({ kind, name }) => ({ kind, name })),
    files,
    variables,
    state: await stateOf(files, variables),
  };
  const sources = Object.fromEntries(artifacts.map(({ path }, index) => [String(index), path]));
  await bench.machine.cache.put(
    "results",
    keyOf(bench.machine, bench.job, bench.model),
    entry,
    sources,
  );
}
