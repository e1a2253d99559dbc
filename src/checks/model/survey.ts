// The porting list, and every missing operator. Nothing found here changes a verdict.
import { unlessFailed } from "../../machine/failure.js";
import type { Survey } from "../../protocol/porting.js";
import type { CellResult } from "../../protocol/results.js";
import type { Reason } from "../../protocol/vocabulary.js";
import type { Case } from "../../protocol/workloads.js";
import type { CellExecutor } from "./cell-executor.js";
import type { ModelWorkspace } from "./workspace.js";

/** One more run would only end in the same way, and as slowly. */
const WOULD_RECUR: (Reason | undefined)[] = ["crash", "timeout", "environment", "out-of-memory"];
/** A model that meets only these may have operators that no run has reached. */
const HIDE_OPERATORS: (Reason | undefined)[] = ["not-exportable", "not-compiled", "unsupported-op"];

export async function surveyCase(
  executor: CellExecutor,
  results: CellResult[],
): Promise<Survey | undefined> {
  const { workspace, oracle } = executor;
  const isOwn = workspace.model.kind === "script";
  const [first] = results;
  if (!first || oracle.case.parallel) return undefined;
  if (results.some(({ reason }) => WOULD_RECUR.includes(reason))) return undefined;
  if (!isOwn && !results.every(({ reason }) => HIDE_OPERATORS.includes(reason))) return undefined;
  const request = { case: oracle.forRunner, precision: first.precision };
  const survey = await unlessFailed(executor.ask("survey", request, workspace.onHost("execute")));
  // A library's code is not its user's to port.
  return survey && { ...survey, porting: isOwn ? survey.porting : [] };
}

/** For a model that does not even run on the CPU as it is written. */
export async function surveyUnported(
  workspace: ModelWorkspace,
  which: Case,
): Promise<Survey | undefined> {
  const [precision = "medium"] = workspace.settings.precisions;
  const what = { case: workspace.runnerCase(which, workspace.folder), precision };
  const request = { ...(await workspace.loadRequest()), ...what };
  const group = await workspace.launch({ role: "device" });
  return unlessFailed(group.requestAndStop("surveyUnported", request, workspace.onHost("execute")));
}
