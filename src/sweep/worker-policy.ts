import { realpathSync } from "node:fs";
import { isAbsolute, join, sep } from "node:path";
import { UsageError } from "../protocol/errors.js";
import type { Job, Subject } from "../protocol/job.js";
import { isRepoId, isRevision } from "../sources/hub/names.js";

/** What a worker lets a job from the network do. By default, nothing but load safetensors. */
export interface WorkerPolicy {
  /** The folder whose files a job may name. */
  allowLocalFiles?: string;
  allowRemoteCode?: boolean;
  allowPickle?: boolean;
}

function isInside(path: string, folder: string): boolean {
  try {
    return join(realpathSync(path), sep).startsWith(join(realpathSync(folder), sep));
  } catch {
    return false;
  }
}

function requireAllowedFile(path: string, { allowLocalFiles }: WorkerPolicy): void {
  if (allowLocalFiles === undefined) {
    throw new UsageError("it names a local file, and the worker lacks --allow-local-files DIR.");
  }
  if (!isAbsolute(path) || !isInside(path, allowLocalFiles)) {
    throw new UsageError(`${path} is not in the worker's --allow-local-files folder.`);
  }
}

function requireAllowedSource(source: Subject["source"], policy: WorkerPolicy): void {
  if (source.kind === "hub") {
    const wellFormed = [source, source.requested ?? source].every(
      ({ repo, revision }) => isRepoId(repo) && (revision === undefined || isRevision(revision)),
    );
    if (!wellFormed) throw new UsageError("its Hub id or revision is malformed.");
  } else if (source.kind === "arch") {
    if (!/^\w[\w.-]*$/.test(source.type)) throw new UsageError("its architecture is malformed.");
  } else if ("path" in source) {
    requireAllowedFile(source.path, policy);
  }
}

/** Models that need a permission which the worker withholds are skipped, as in a local run. */
export function admitJob(job: Job, policy: WorkerPolicy): Job {
  const { settings } = job;
  requireAllowedSource(job.subject.source, policy);
  if (settings.inputs.file) requireAllowedFile(settings.inputs.file.path, policy);
  return {
    ...job,
    settings: {
      ...settings,
      allowRemoteCode: settings.allowRemoteCode && policy.allowRemoteCode === true,
      allowPickle: settings.allowPickle && policy.allowPickle === true,
    },
  };
}
