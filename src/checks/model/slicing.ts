// Turns a model that is too large into a folder that holds a part of its trained weights.
import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { orFailure, RunnerFailure } from "../../machine/failure.js";
import { ModelProblem } from "../../protocol/errors.js";
import { Replies, type Reply } from "../../protocol/runner.js";
import { describeSlice } from "../../protocol/slice.js";
import type { LargeCheckpoint } from "../../sources/hub/large-checkpoint.js";
import { asProblem } from "../../sources/hub/materialize.js";
import { skip } from "../../sources/hub/triage.js";
import type { StoredTensor } from "../../tensors/safetensors.js";
import { outcomeOf } from "../shared/outcome.js";
import type { ModelWorkspace } from "./workspace.js";

const WEIGHTS = "model.safetensors";

/** Puts a slice in the place of the workspace's model, if that is waiting for one. */
export async function slice(
  workspace: ModelWorkspace,
  onProgress: (detail: string) => void,
): Promise<void> {
  const { model, job, settings, machine } = workspace;
  const { toSlice: checkpoint, ...rest } = model;
  if (!checkpoint) return;
  const fetching = <T>(work: Promise<T>): Promise<T> =>
    work.catch((error) => Promise.reject(asProblem(error, job.subject.source)));

  const stored = await fetching(checkpoint.tensors());
  const folder = await workspace.newFolder();
  const plan = await orFailure(planned(workspace, checkpoint, stored, folder));
  if (plan instanceof RunnerFailure) {
    const { reason, message = plan.message } = outcomeOf(plan, "host");
    if (reason === "environment") throw plan;
    if (reason !== "too-large")
      throw new ModelProblem({ status: "error", reason: "load" }, "load", message);
    if (settings.syntheticFallback) return;
    throw skip(reason, `${model.note}; ${message}`);
  }

  const [key, target] = [[model.revision, plan.tensors], join(folder, WEIGHTS)];
  const kept = await machine.cache.get("slices", key, Replies.planSlice.shape.slice);
  if (kept) await symlink(join(kept.folder, WEIGHTS), target);
  else {
    const count = (done: number): void => onProgress(`${done} of ${plan.tensors.length} tensors`);
    await fetching(checkpoint.copy(stored, plan.tensors, target, count));
    await machine.cache.put("slices", key, plan.slice, { [WEIGHTS]: target });
  }
  workspace.model = {
    ...rest,
    ...{ kind: "folder", location: folder, weights: "sliced" },
    ...{ slice: plan.slice, float32Bytes: plan.float32Bytes },
    note: `a slice, with ${describeSlice(plan.slice)}`,
  };
}

async function planned(
  workspace: ModelWorkspace,
  { limitBytes }: LargeCheckpoint,
  stored: ReadonlyMap<string, StoredTensor>,
  folder: string,
): Promise<Reply<"planSlice">> {
  const shapes = Object.fromEntries([...stored].map(([name, { shape }]) => [name, shape]));
  const request = { ...(await workspace.loadRequest()), shapes, limitBytes, folder };
  const group = await workspace.launch({ role: "host" });
  return group
    .request("planSlice", request, workspace.onHost("load"))
    .finally(() => workspace.retire(group));
}
