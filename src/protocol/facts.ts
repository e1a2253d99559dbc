// What happened, as runners, the bridge and the supervisor saw it. None of it says whose fault
// that is: src/verdict/attribute.ts does.
import { z } from "zod";
import type { Parallelism } from "./parallel.js";
import type { CellResult } from "./results.js";
import {
  type Backend,
  ERROR_REASONS,
  type Mode,
  Precision,
  SKIP_REASONS,
  type Stage,
} from "./vocabulary.js";

const Line = z.object({ file: z.string(), line: z.int(), code: z.string() });

export const RaisedException = z.object({
  /** One line for the exception, and one for each of its causes. */
  chain: z.array(z.string()).min(1),
  /** The innermost line of the model's own code. */
  site: Line.optional(),
  /** The step before the device that could not be done. A runner cannot name a failure. */
  declined: z.enum([...ERROR_REASONS, ...SKIP_REASONS]).optional(),
  /** The library that refused to build one of the model's own kernels. */
  kernelLibrary: z.enum(["Pallas", "Helion"]).optional(),
  /** A package that it imports, and that exists for CUDA alone. */
  cudaPackage: z.string().optional(),
  /** PyTorch cannot trace the model in this mode on its own CPU either. */
  untraceable: z.enum(["export", "compile"]).optional(),
});
export type RaisedException = z.infer<typeof RaisedException>;

/** An eager run in which the CPU stood in for each missing operator. */
export const Diagnosis = z.object({
  missingOperators: z.array(z.string()),
  /** What ended that run. */
  eager: RaisedException.optional(),
  /** Set where no accelerator would take that operator's arguments, or has a kernel for it. */
  refused: z.object({ op: z.string(), why: z.enum(["mixed", "cpu-only"]) }).optional(),
  /** What ended the same call on PyTorch's own `meta` device. */
  onMeta: RaisedException.optional(),
});
export type Diagnosis = z.infer<typeof Diagnosis>;

/** What one rank does on the CPU, with peers that only pretend. */
export const Rehearsal = z.object({
  /** Its collectives, and the operators that the model's own code calls, each with that line. */
  calls: z.array(z.object({ call: z.string(), isCollective: z.boolean(), site: Line.optional() })),
});
export type Rehearsal = z.infer<typeof Rehearsal>;

/** Random numbers that PyTorch's CPU draws a second time, where the device drew others. */
export const UnrepeatedDraw = z.object({
  op: z.string(),
  /** Whose generators were put back. `by-checkpoint`: the CPU's alone, by torch.utils.checkpoint. */
  rewound: z.enum(["both", "by-checkpoint", "cpu-only"]),
  site: Line.optional(),
});
export type UnrepeatedDraw = z.infer<typeof UnrepeatedDraw>;

/** The ranks of a group cannot go on together. */
export interface Discord {
  kind: "rank-divergence" | "deadlock";
  message: string;
}

export type Incident =
  | Discord
  | { kind: "raised"; exception: RaisedException }
  | { kind: "died"; code: number | null; signal: string | null; outOfMemory: boolean }
  | {
      kind: "overdue";
      seconds: number;
      waitingFor: "rewriter" | "plugin" | "resumption" | "itself";
    }
  /** The runner answered, though the bridge had refused one of its programs. */
  | { kind: "unnoticed" }
  /** A process, or a message, of our own went wrong. */
  | { kind: "harness"; message: string };

/** What the bridge noted during one request. native/bridge/journal.h writes it. */
export interface BridgeFacts {
  rewriterBroke?: string;
  invalidProgram?: string;
  /** What a Mosaic kernel uses and our translator lacks. */
  untranslatable?: string;
  pluginRefused?: string;
  pluginCrashed?: boolean;
  /** A program took a value of bounded size, which the bridge lays out in its own way. */
  bounded?: boolean;
  /** Another process sent the fatal signal. */
  signalled?: boolean;
}

/** A request to a runner that gave no answer. */
export interface Breakdown {
  kind: "breakdown";
  /** `host`: loading and the reference. `audit`: our own second look at a cell that ran. */
  step: "host" | "device" | "audit";
  backend: Backend;
  stage: Stage;
  incident: Incident;
  bridge: BridgeFacts;
  diagnosis?: Diagnosis;
  /** What the CPU plugin said against that run, where it could not finish. */
  eagerRefusal?: string;
  /** What the real TPU compiler said against a program that the CPU plugin could not take. */
  tpuRefusal?: string;
}

/** One of the model's own Pallas or Helion kernels, at one shape. */
export const Kernel = z.object({
  name: z.string(),
  inputs: z.string(),
  /** Of its least exact float32 product, if it has any. */
  precision: Precision.nullable(),
  /** Its StableHLO. */
  file: z.string(),
});
export type Kernel = z.infer<typeof Kernel>;

export type Judgement = Pick<
  CellResult,
  "status" | "reason" | "stage" | "message" | "error" | "limit" | "decidedBy"
>;

/** A cell that ran to its end. The optional facts cost a run, and are gathered where they matter. */
export interface Completion {
  kind: "completion";
  mode: Mode;
  precision: Precision;
  kernels?: Kernel[];
  judgement: Judgement;
  proof: NonNullable<CellResult["proof"]>;
  fallbackEnabled: boolean;
  /** An operator that only views or moves data, for which the device needs no program. */
  computesNothing?: boolean;
  /** Whose random numbers the reference had, where the model draws any. */
  draws?: "device" | "own";
  unrepeatedDraw?: UnrepeatedDraw | null;
  /** Of a traced cell: the eager run, whose random numbers the reference had, mismatches too. */
  mismatchesEagerly?: boolean;
  /** Operators that the host computed on the device's activations. */
  hostOps?: string[];
  /** Operators with products that the yardstick cannot see, whose rounding covers the excess. */
  unseenProducts?: string[];
  /** In bfloat16, the mismatch is of a kind and a size that honest rounding gives now and then. */
  withinLuck?: boolean;
  /** PyTorch's own tracing, on its CPU, changes the mismatched tensor as much. */
  tracingChangesIt?: boolean;
}

/** The real TPU compiler gave no executable. */
export interface CompilerEnd {
  kind: "compiler";
  incident:
    | { kind: "died"; signal: string | null; started: boolean; message: string }
    | { kind: "refused" | "overdue" | "harness"; message: string };
}

/** A cell of several ranks failed, and was tried again with no TorchTPU in it. */
export interface Control {
  kind: "control";
  failure: Judgement;
  parallel: Parallelism;
  /** One for each rank. */
  rehearsals?: Rehearsal[];
  /** How the same cell ended on PyTorch's CPU, with Gloo. */
  withGloo?: Judgement;
}

export type Facts = Breakdown | Completion | CompilerEnd | Control;

export function describeIncident(incident: Incident, stage: Stage): string {
  switch (incident.kind) {
    case "raised":
      return incident.exception.chain[0] ?? "";
    case "died":
      if (incident.outOfMemory) return "The runner ran out of memory.";
      if (incident.signal) return `The runner was killed by ${incident.signal}.`;
      return `The runner exited with code ${incident.code}.`;
    case "overdue":
      return `No result after ${incident.seconds} s, in the ${stage} stage.`;
    case "unnoticed":
      return "A program could not be compiled.";
    case "harness":
    case "rank-divergence":
    case "deadlock":
      return incident.message;
  }
}
