import { modelVerdict } from "../protocol/cells.js";
import { CHECKS, checkOf } from "../protocol/checks.js";
import type { Job } from "../protocol/job.js";
import { Result } from "../protocol/results.js";
import { cellId } from "../protocol/vocabulary.js";
import { environmentError } from "../queue/attempt.js";
import { isRepoId } from "../sources/hub/names.js";

function flawOf(job: Job, result: Result): string | undefined {
  if (result.key !== job.subject.key) return `it is for ${result.key}`;
  const planned = new Set(CHECKS[checkOf(job.subject)].cells(job.settings).map(cellId));
  const seen = new Set<string>();
  for (const id of result.cells.map(cellId)) {
    if (!planned.has(id)) return `cell ${id} was not planned`;
    if (seen.has(id)) return `cell ${id} appears twice`;
    seen.add(id);
  }
  const missing = [...planned].find((id) => !seen.has(id));
  if (missing) return `cell ${missing} is missing`;
  const { status } = planned.size > 0 ? modelVerdict(result.cells) : result;
  return status === result.status ? undefined : `it says ${result.status}, its cells ${status}`;
}

/** A result that is malformed, or strays from the plan, becomes an error and never a pass. */
export function verifiedResult(job: Job, candidate: unknown): Result {
  const reject = (flaw: string): Result =>
    environmentError(job, `The worker's result was rejected: ${flaw}.`);
  const parsed = Result.safeParse(candidate);
  if (!parsed.success) {
    const [issue] = parsed.error.issues;
    return reject(`${issue?.path.join(".")}: ${issue?.message}`);
  }
  const flaw = flawOf(job, parsed.data);
  if (flaw) return reject(flaw);
  // A Hub model that was not looked up before the run learns its present name in its job.
  const { source, id } = job.subject;
  const mayBeRenamed = source.kind === "hub" && !source.requested && isRepoId(parsed.data.id);
  return mayBeRenamed ? parsed.data : { ...parsed.data, id };
}
