// Evidence that a failure on several ranks needs no TorchTPU.
import type { Control, Judgement, Rehearsal } from "../protocol/facts.js";
import type { Porting } from "../protocol/porting.js";

type Call = Rehearsal["calls"][number];

/** The position at which two lists first differ, if they do. */
export function firstDifference<T>(
  a: readonly T[],
  b: readonly T[],
  keyOf: (item: T) => string,
): number | undefined {
  const at = a.findIndex((item, n) => n >= b.length || keyOf(item) !== keyOf(b[n] as T));
  return at >= 0 ? at : a.length < b.length ? a.length : undefined;
}

function differenceIn(
  [first, ...others]: Rehearsal[],
  matters: (call: Call) => boolean,
): { message: string; site: Call["site"] } | undefined {
  for (const [index, other] of others.entries()) {
    const [a = [], b = []] = [first, other].map((each) => each?.calls.filter(matters));
    const at = firstDifference(a, b, ({ call }) => call);
    if (at === undefined) continue;
    const [ours, theirs] = [a[at]?.call ?? "nothing more", b[at]?.call ?? "nothing more"];
    return {
      message: `rank 0 calls ${ours} where rank ${index + 1} calls ${theirs}`,
      site: a[at]?.site ?? b[at]?.site,
    };
  }
  return undefined;
}

/** Ranks may well compute on different values. Only a fused program must be the same on all. */
export function ownDiscord({
  failure,
  rehearsals = [],
}: Control): { message: string; porting?: Porting } | undefined {
  const isNamed = ({ site }: Call): boolean =>
    failure.reason === "rank-divergence" &&
    Boolean(site && failure.message?.includes(`${site.file.split("/").at(-1)}:${site.line})`));
  const found =
    differenceIn(rehearsals, ({ isCollective }) => isCollective) ??
    differenceIn(rehearsals, isNamed);
  if (!found) return undefined;
  const { site } = found;
  const message = `The model's own code depends on the rank: ${found.message}.`;
  return {
    message: `${site ? `${site.file}:${site.line}: ` : ""}${message} ${failure.message}`,
    porting: site && { file: site.file, line: site.line, kind: "rank-branch", message },
  };
}

/** A user's own `parallelize` may name the TPU, so there only the same exception counts. */
export function failsWithGloo({ failure, parallel, withGloo }: Control): boolean {
  if (withGloo?.status !== "fail") return false;
  if (parallel !== "custom") return true;
  const words = ({ message = "" }: Judgement): string => message.replace(/[tc]pu(:\d+)?|\d+/gi, "");
  if (withGloo.reason !== failure.reason) return false;
  return failure.reason === "mismatch" || words(withGloo) === words(failure);
}
