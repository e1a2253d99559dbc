import { readFileSync } from "node:fs";
import { z } from "zod";
import type { Discord } from "../../protocol/facts.js";
import { firstDifference } from "../../verdict/ranks.js";

/** As runners/tpucheck_rewriter/collectives.py describes one. */
export const Collective = z.object({
  kind: z.string(),
  type: z.string(),
  bytes: z.int(),
  groups: z.array(z.array(z.int())),
  /** Its place among those of its program. */
  number: z.int(),
  program: z.string(),
  listing: z.string(),
  source: z.string().nullable(),
});
export type Collective = z.infer<typeof Collective>;

const Listing = z.array(
  z.object({ text: z.string(), digest: z.string(), source: z.string().nullable() }),
);

/** Reports are published, and this machine's folders mean nothing to their readers. */
export function at(source: string | null | undefined): string {
  const short = source?.replace(`${process.cwd()}/`, "").replace(/^.*-packages\/|^\/.*\//, "");
  return short ? ` (${short})` : "";
}

export function describeCollective({ kind, type, groups, source }: Collective): string {
  const among = groups.length > 1 ? ` in the groups ${JSON.stringify(groups)}` : "";
  return `${kind} of ${type}${among}${at(source)}`;
}

/** On a TPU, the ranks that meet at a collective must be running the same program. */
export function divergence([first, ...others]: { rank: number; collective: Collective }[]):
  | Discord
  | undefined {
  const placeOf = ({ program, number }: Collective): string => `${program} ${number}`;
  const other =
    first && others.find((each) => placeOf(each.collective) !== placeOf(first.collective));
  if (!first || !other) return undefined;
  const [a = [], b = []] = [first, other].map(({ collective }) =>
    Listing.parse(JSON.parse(readFileSync(collective.listing, "utf8"))),
  );
  const position = firstDifference(a, b, ({ digest }) => digest) ?? -1;
  const [ours, theirs] = [first, other].map(({ collective }, side) => {
    const op = (side ? b : a)[position];
    return op ? `${op.text}${at(op.source)}` : describeCollective(collective);
  });
  const lead = `Ranks ${first.rank} and ${other.rank} meet at ${first.collective.kind} with different programs`;
  const message = `${lead}: rank ${first.rank} has ${ours} where rank ${other.rank} has ${theirs}.`;
  return { kind: "rank-divergence", message };
}
