// The one table of workloads. It imports nothing, so that the reports can read it too.

interface Variant {
  /** Replaces the size of the model's own inputs. */
  size?: { batch: number; length: number; needsLength?: boolean };
  /** One compiled program serves every batch up to this size. */
  batchBound?: number;
}

interface Row {
  /** The file in runners/tpucheck_runner/workloads that runs it. */
  program: string;
  dtype?: "float32" | "bfloat16";
  /** Fixed, so that a plan is known before any model is loaded. */
  variants?: Record<string, Variant>;
  /** Copies of the float32 weights that are alive at once. */
  weightCopies?: number;
  /** What the TPU compiler needs in order to compile it, if it can. */
  compilesFrom?: "config" | "weights" | "never";
  /** Device processes. */
  ranks?: number;
}

export const DEFAULT_VARIANT = "default";

const TABLE = {
  forward: { program: "forward", compilesFrom: "config" },
  // An exported training step would hold the forward pass only, and so understate the memory.
  train: { program: "train", weightCopies: 20, compilesFrom: "never" },
  generate: { program: "generate" },
  shapes: {
    program: "forward",
    variants: {
      single: { size: { batch: 1, length: 16 } },
      // A multiple of no tile.
      odd: { size: { batch: 3, length: 45 } },
      long: { size: { batch: 1, length: 520, needsLength: true } },
      dynamic: { size: { batch: 3, length: 24 }, batchBound: 8 },
    },
  },
  bfloat16: { program: "forward", dtype: "bfloat16", compilesFrom: "config" },
  bounded: { program: "bounded", variants: { [DEFAULT_VARIANT]: { batchBound: 8 } } },
} satisfies Record<string, Row>;

export type Workload = keyof typeof TABLE;
export const WORKLOADS = Object.keys(TABLE) as [Workload, ...Workload[]];
export const DEFAULT_WORKLOAD: Workload = "forward";

/** One program on one set of inputs. Its cells share a reference. */
export interface Case extends Variant, Required<Omit<Row, "variants">> {
  workload: Workload;
  variant: string;
}

const DEFAULTS = { dtype: "float32", weightCopies: 6, compilesFrom: "weights", ranks: 1 } as const;

export const CASES: readonly Case[] = WORKLOADS.flatMap((workload) => {
  const { variants = { [DEFAULT_VARIANT]: {} }, ...row }: Row = TABLE[workload];
  return Object.entries(variants).map(([variant, own]) => ({
    ...{ ...DEFAULTS, ...row, ...own },
    ...{ workload, variant },
  }));
});

export function casesOf(workloads: readonly Workload[]): Case[] {
  return workloads.flatMap((workload) => CASES.filter((each) => each.workload === workload));
}

export function dtypeOf(workload: string): string {
  return CASES.find((each) => each.workload === workload)?.dtype ?? DEFAULTS.dtype;
}

export function isOfCase(cell: { workload: string; variant: string }, which: Case): boolean {
  return cell.workload === which.workload && cell.variant === which.variant;
}
