// The one table of workloads. It needs no zod, so that the reports can read it too.
import { type Parallelism, type Spread, spreadId, spreadsOf } from "./parallel.js";

/** `autocast` keeps float32 weights, and computes in bfloat16 where `torch.autocast` does. */
export const DTYPES = ["float32", "bfloat16", "autocast"] as const;
export type Dtype = (typeof DTYPES)[number];
export const DEFAULT_DTYPE: Dtype = "float32";
export const DEFAULT_STEPS = 3;
/** Each step's gradients are kept, on disk and in memory. */
export const MOST_STEPS = 32;

interface Variant {
  /** Replaces the size of the model's own inputs. */
  size?: { batch: number; length: number; needsLength?: boolean };
  /** One compiled program serves every batch up to this size. */
  batchBound?: number;
}

interface Row {
  /** The file in runners/tpucheck_runner/workloads that runs it. */
  program: string;
  /** In place of the run's dtypes. The row is then another name for its program in this one. */
  dtype?: Dtype;
  /** Fixed, so that a plan is known before any model is loaded. */
  variants?: Record<string, Variant>;
  /** Copies of the float32 weights that are alive at once. */
  weightCopies?: number;
  /** Set where it takes `--steps`: the further copies that each step needs. */
  copiesPerStep?: number;
  /** What the TPU compiler needs in order to compile it, if it can. */
  compilesFrom?: "config" | "weights" | "never";
  /** What it checks of a single operator, if anything. */
  operatorPass?: "forward" | "backward";
  /** Set where it cannot be spread over several ranks. */
  oneRankOnly?: boolean;
}

export const DEFAULT_VARIANT = "default";

const TABLE = {
  forward: { program: "forward", compilesFrom: "config", operatorPass: "forward" },
  // An exported training step would hold the forward pass only, and so understate the memory.
  train: { program: "train", weightCopies: 20, compilesFrom: "never", operatorPass: "backward" },
  finetune: { program: "finetune", weightCopies: 18, copiesPerStep: 5, compilesFrom: "never" },
  generate: { program: "generate", oneRankOnly: true },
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
  bfloat16: {
    program: "forward",
    dtype: "bfloat16",
    compilesFrom: "config",
    operatorPass: "forward",
  },
  bounded: {
    program: "bounded",
    oneRankOnly: true,
    variants: { [DEFAULT_VARIANT]: { batchBound: 8 } },
  },
} satisfies Record<string, Row>;

export type Workload = keyof typeof TABLE;
export const WORKLOADS = Object.keys(TABLE) as [Workload, ...Workload[]];
export const DEFAULT_WORKLOAD: Workload = "forward";

export function operatorPassOf(workload: string): Row["operatorPass"] {
  return ROWS[workload]?.operatorPass;
}

/** One program on one set of inputs, in one dtype. Its cells share a reference. */
export interface Case
  extends Variant,
    Spread,
    Required<Omit<Row, "variants" | "copiesPerStep" | "operatorPass">> {
  workload: Workload;
  variant: string;
  steps?: number;
}

interface Choice {
  workloads: readonly Workload[];
  dtypes?: readonly Dtype[];
  steps?: number;
  ranks?: number;
  parallel?: readonly Parallelism[];
}

/** A cell, a timing or a compilation. Those of older runs have no dtype but their workload's. */
interface Work extends Spread {
  workload: string;
  dtype?: string;
}

const ROWS: Record<string, Row> = TABLE;
const DEFAULTS = { weightCopies: 6, compilesFrom: "weights", oneRankOnly: false } as const;

function casesIn(workload: Workload, wanted: Dtype, steps: number): Case[] {
  const { variants = { [DEFAULT_VARIANT]: {} }, copiesPerStep, ...row }: Row = TABLE[workload];
  const shared: Omit<Case, "variant"> = { ...DEFAULTS, dtype: wanted, ...row, workload };
  if (copiesPerStep) {
    shared.steps = steps;
    shared.weightCopies += steps * copiesPerStep;
  }
  // Autocast's casts are made as a graph runs, so the exported one would be float32's.
  if (shared.dtype === "autocast") shared.compilesFrom = "never";
  return Object.entries(variants).map(([variant, own]) => ({ ...shared, ...own, variant }));
}

/** Those that differ only in their parallelism follow each other, and share an oracle. */
export function casesOf(choice: Choice): Case[] {
  const { workloads, dtypes = [DEFAULT_DTYPE], steps } = choice;
  const all = workloads.flatMap((workload) =>
    dtypes.flatMap((dtype) => casesIn(workload, dtype, steps ?? DEFAULT_STEPS)),
  );
  return all
    .filter((which, at) => all.findIndex((other) => isOfCase(other, which)) === at)
    .flatMap((which) => spreadsOf(choice).map((spread) => ({ ...which, ...spread })));
}

export function onOneRank<T extends Spread>(work: T): T {
  return { ...work, ranks: undefined, parallel: undefined };
}

export function dtypeOf({ workload, dtype }: Work): string {
  return dtype ?? ROWS[workload]?.dtype ?? DEFAULT_DTYPE;
}

/** As in `train`, `train:autocast`, `bfloat16` or `train@fsdp4`. It starts a cell's id. */
export function workloadId(work: Work): string {
  return withDtype(work) + spreadId(work);
}

function withDtype(work: Work): string {
  const [{ workload }, dtype] = [work, dtypeOf(work)];
  if (dtype === dtypeOf({ workload })) return workload;
  const isOtherName = (name: string): boolean =>
    ROWS[name]?.program === workload && ROWS[name].dtype === dtype;
  return WORKLOADS.find(isOtherName) ?? `${workload}:${dtype}`;
}

/** Takes a `workloadId`, and gives for example `train float32`. */
export function workloadLabel(id: string): string {
  const [name = "", spread] = id.split("@");
  const [workload = "", dtype] = name.split(":");
  const row = ROWS[workload];
  const label = `${row?.dtype ? row.program : workload} ${dtypeOf({ workload, dtype })}`;
  return spread ? `${label} ${spread.replace(/\d+$/, " on $& ranks")}` : label;
}

export function isOfCase(cell: Work & { variant: string }, which: Case): boolean {
  return workloadId(cell) === workloadId(which) && cell.variant === which.variant;
}
