// How a case is spread over several ranks. It imports nothing, so that the reports can read it too.

/** runners/tpucheck_runner/ranks/parallel.py has a function for each. */
export const PARALLELISMS = ["ddp", "fsdp", "tp", "custom"] as const;
export type Parallelism = (typeof PARALLELISMS)[number];
export const DEFAULT_PARALLELISM: Parallelism = "ddp";
/** The devices of the largest host are 8. */
export const MOST_RANKS = 16;

/** Both are absent on one rank. */
export interface Spread {
  ranks?: number;
  parallel?: Parallelism;
}

export function spreadsOf(choice: { ranks?: number; parallel?: readonly Parallelism[] }): Spread[] {
  const { ranks = 1, parallel = [DEFAULT_PARALLELISM] } = choice;
  return ranks === 1 ? [{}] : parallel.map((each) => ({ ranks, parallel: each }));
}

/** For example `@fsdp4`. It ends a workload's id. */
export function spreadId({ ranks, parallel }: Spread): string {
  return parallel ? `@${parallel}${ranks}` : "";
}

export function describeSpread({ ranks, parallel }: Spread): string {
  return `${parallel} on ${ranks} ranks`;
}
