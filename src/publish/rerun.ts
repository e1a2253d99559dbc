import { commandLine } from "../lib/shell.js";
import type { JobSettings } from "../protocol/job.js";
import type { MODES, PRECISIONS } from "../protocol/vocabulary.js";
import { DEFAULT_WORKLOAD } from "../protocol/workloads.js";
import type { CoverageModel } from "./formats.js";

/* Typed against the vocabulary, whose values would bring all of zod into the page. */
const ALL_MODES: (typeof MODES)["length"] = 5;
const ALL_PRECISIONS: (typeof PRECISIONS)["length"] = 3;

/** The command that checks one model again as this run did, at the same Hub commit. */
export function rerunCommand(
  { id, revision }: Pick<CoverageModel, "id" | "revision">,
  settings: JobSettings,
): string {
  const { inputs } = settings;
  const pinned = /^[0-9a-f]{40}$/.test(revision ?? "") ? `${id}@${revision}` : id;
  const flags = {
    backend: settings.backend,
    workloads: settings.workloads.join() !== DEFAULT_WORKLOAD && settings.workloads.join(),
    modes: settings.modes.length < ALL_MODES && settings.modes.join(),
    precisions: settings.precisions.length < ALL_PRECISIONS && settings.precisions.join(),
    attention: settings.attention !== "default" && "math",
    seed: inputs.seed || undefined,
    batch: inputs.batch,
    length: inputs.length,
    inputs: inputs.file?.path,
    "allow-remote-code": settings.allowRemoteCode,
    "allow-pickle": settings.allowPickle,
    "synthetic-fallback": settings.syntheticFallback,
    fresh: true,
  };
  const model = pinned.startsWith("-") ? `./${pinned}` : pinned;
  return commandLine(["tpucheck", "check", model], flags);
}
