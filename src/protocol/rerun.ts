import { commandLine } from "../lib/shell.js";
import type { Result, Run } from "./results.js";
import type { CellKey, MODES, PRECISIONS } from "./vocabulary.js";
import { DEFAULT_DTYPE, DEFAULT_WORKLOAD, dtypeOf } from "./workloads.js";

/* Typed against the vocabulary, whose values would bring all of zod into the page. */
const ALL_MODES: (typeof MODES)["length"] = 5;
const ALL_PRECISIONS: (typeof PRECISIONS)["length"] = 3;

/** Apart from the run's own reports and store, which the command must leave as they are. */
const ELSEWHERE = "tpucheck-again";

/** The command that checks a model, or one cell of it, as a run did, at the same Hub commit. */
export function rerunCommand(
  { key, revision = "" }: Pick<Result, "key" | "revision">,
  run: Pick<Run, "id" | "settings" | "invocation" | "conditions">,
  cell?: CellKey,
): string {
  const { settings, invocation, conditions } = run;
  const { inputs } = settings;
  const { workloads, dtypes, parallel, modes, precisions } = cell
    ? {
        workloads: [cell.workload],
        dtypes: [dtypeOf(cell)],
        parallel: cell.parallel && [cell.parallel],
        modes: [cell.mode],
        precisions: [cell.precision],
      }
    : settings;
  // An adapter's revision goes on with its base model's.
  const commit = /^[0-9a-f]{40}(?=\+|$)/.exec(revision)?.[0];
  const flags = {
    backend: settings.backend,
    workloads: workloads.join() !== DEFAULT_WORKLOAD && workloads.join(),
    dtypes: dtypes?.join() !== DEFAULT_DTYPE && dtypes?.join(),
    steps: settings.steps,
    ranks: settings.ranks,
    parallel: parallel?.join(),
    modes: modes.length < ALL_MODES && modes.join(),
    precisions: precisions.length < ALL_PRECISIONS && precisions.join(),
    attention: (settings.attention ?? conditions?.attention) === "math" && "math",
    seed: inputs.seed || undefined,
    batch: inputs.batch,
    length: inputs.length,
    inputs: inputs.file?.path,
    timeout: settings.timeoutSeconds,
    "error-budget": !cell && settings.errorBudget,
    "tpu-targets": (!cell && settings.tpuTargets.join()) || undefined,
    "allow-remote-code": settings.allowRemoteCode,
    "allow-pickle": settings.allowPickle,
    "synthetic-fallback": settings.syntheticFallback,
    slice: settings.slice,
    "max-model-size": settings.maxModelBytes && `${settings.maxModelBytes}B`,
    "known-failures": invocation?.knownFailures,
    python: invocation?.python,
    with: invocation?.with,
    fresh: true,
    data: `${ELSEWHERE}/store`,
    out: `${ELSEWHERE}/${run.id}`,
  };
  const variables = Object.entries(conditions?.environment ?? {}).map((pair) => pair.join("="));
  const start = variables.length > 0 ? ["env", ...variables] : [];
  return commandLine([...start, "tpucheck", "check", commit ? `${key}@${commit}` : key], flags);
}
