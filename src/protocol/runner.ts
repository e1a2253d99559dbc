// Messages to and from Python. runners/tpucheck_runner/core/messages.py holds the other side.
import { z } from "zod";
import { Canary } from "./conditions.js";
import { Diagnosis, RaisedException } from "./facts.js";
import { ModelInfo, ModelResult } from "./results.js";
import { Backend, type Mode, Precision, Stage, type Workload } from "./vocabulary.js";

export const RUNNER_PROTOCOL = 1;
const version = z.literal(RUNNER_PROTOCOL);

export const ForkServerEvent = z.discriminatedUnion("type", [
  z.object({ version, type: z.literal("ready"), backend: Backend, chips: z.int() }),
  z.object({ version, type: z.literal("forked"), id: z.int(), pid: z.int() }),
  z.object({
    version,
    type: z.literal("exited"),
    id: z.int(),
    code: z.int().nullable(),
    signal: z.string().nullable(),
    outOfMemory: z.boolean(),
  }),
]);
export type ForkServerEvent = z.infer<typeof ForkServerEvent>;

export const RunnerEvent = z.discriminatedUnion("type", [
  /** Starts, or restarts, the request's clock. */
  z.object({ version, type: z.literal("started") }),
  z.object({ version, type: z.literal("stage"), stage: Stage }),
  z.object({ version, type: z.literal("reply"), value: z.unknown() }),
  z.object({ version, type: z.literal("raised"), exception: RaisedException }),
]);

export interface CaseKey {
  workload: Workload;
  variant: string;
  folder: string;
}

export interface CellRequest {
  case: CaseKey;
  mode: Mode;
  precision: Precision;
}

export interface Requests {
  load: {
    kind: "folder" | "script" | "arch" | "config";
    location: string;
    key: string;
    baseLocation?: string;
    allowRemoteCode: boolean;
    allowPickle: boolean;
    weightless?: boolean;
    seed: number;
    batch?: number;
    length?: number;
    inputsFile?: string;
  };
  dependencies: object;
  prepare: { case: CaseKey };
  recordDraws: CellRequest;
  reference: {
    case: CaseKey;
    precisions: Precision[];
    functionErrors: Record<string, number>;
    tpuFunctionErrors: Record<string, number>;
    roundsVectorProducts: boolean;
    deviceDraws: boolean;
  };
  execute: CellRequest & { file: string; raised?: Record<string, Precision> };
  audit: CellRequest & { suspects: string[] };
  diagnose: CellRequest;
  traceOnCpu: CellRequest & { output: string };
  graph: { case: CaseKey; precision: Precision; file: string };
  reserve: { alone: boolean };
  time: CellRequest & { changeShape: boolean; profileFile?: string };
  timeOnCpu: { case: CaseKey };
  probeModules: CellRequest & {
    factor: number;
    floor: number;
    output: string;
    roundsVectorProducts: boolean;
  };
  executeProbed: CellRequest & { file: string };
  trace: CellRequest & { trailFile: string };
  reproduce: CellRequest & {
    folder: string;
    module: string;
    factor: number;
    floor: number;
    sources: string[];
    lower: boolean;
  };
  runReproducer: { folder: string };
  listModules: { case: CaseKey };
  canary: object;
  probe: { name: string };
}

const OutputHeader = z.object({ name: z.string(), dtype: z.string(), shape: z.array(z.int()) });
export type OutputHeader = z.infer<typeof OutputHeader>;

/** Where in a model something happened. */
export const Site = z.object({
  module: z.string(),
  op: z.string().optional(),
  pass: z.enum(["forward", "backward"]),
  shapes: z.array(z.string()).optional(),
  source: z.string().optional(),
});
export type Site = z.infer<typeof Site>;

const Finding = z.object({ passed: z.boolean(), message: z.string() });
const Samples = z.array(z.number()).min(1);

export const Replies = {
  load: z.object({ fingerprint: z.string(), info: ModelInfo }),
  dependencies: z.object({
    modules: z.array(z.string()),
    /** Those of the modules that the fork server had imported. */
    inherited: z.array(z.string()),
    files: z.array(z.string()),
    /** Whose entries the model listed. */
    folders: z.array(z.string()),
    variables: z.array(z.string()),
    /** Why the model may depend on more than this. */
    untraceable: z.string().optional(),
  }),
  prepare: z.object({ draws: z.boolean() }),
  recordDraws: z.object({}),
  /** Files are named relative to the case's folder. */
  reference: z.object({
    reference: z.string(),
    float32: z.string(),
    kind: z.enum(["float64", "mixed", "float32"]),
    outputs: z.array(OutputHeader),
    inputs: z.string(),
    /** 1 where the model cannot be called a second time. */
    calls: z.int(),
    /** Marks the rows, of each output that has any, on which PyTorch's own runs disagree. */
    undefined: z.string(),
    /** With a TPU's own exp, log and tanh, where the model uses any. */
    tpuFunctions: z.string().nullable(),
    /** Operators whose draws on the device do not follow their distribution. */
    implausibleDraws: z.array(z.string()),
    yardsticks: z.partialRecord(
      Precision,
      z.object({
        samples: z.array(z.string()).min(1),
        /** More samples, which hold only the small outputs. */
        further: z.object({ samples: z.array(z.string()), outputs: z.array(z.string()) }),
        tipped: z.string().nullable(),
        /** More ways for near ties to go, which hold only the outputs that they move. */
        ties: z.object({
          outputs: z.array(z.string()),
          candidates: z.array(z.string()),
          mixtures: z.array(z.string()),
        }),
      }),
    ),
    /** A backward pass through ReLUs or max pools, whose gradients jump. */
    kinked: z.boolean(),
    opaqueOps: z.array(z.string()),
  }),
  execute: z.object({
    outputs: z.array(OutputHeader),
    fallbackEnabled: z.boolean(),
    proof: z.object({
      executions: z.int(),
      compilations: z.int(),
      graphs: z.int().optional(),
      graphBreaks: z.int().optional(),
    }),
  }),
  audit: z.object({ hostOps: z.array(z.string()), productOps: z.array(z.string()) }),
  diagnose: Diagnosis,
  traceOnCpu: z.object({ difference: z.number() }),
  graph: z.object({
    graph: ModelResult.shape.graph.unwrap(),
    inputs: z.string(),
    notLowered: RaisedException.optional(),
  }),
  reserve: z.object({}),
  time: z.object({
    first: z.object({ totalMs: z.number(), compileMs: z.number(), compilations: z.int() }),
    samplesMs: Samples,
    warmupSteps: z.int(),
    recompilations: z.int(),
    items: z.int(),
    peakMemoryBytes: z.number(),
    shapeChange: z
      .object({ shape: z.string(), totalMs: z.number(), compilations: z.int() })
      .optional(),
  }),
  timeOnCpu: z.object({ samplesMs: Samples }),
  probeModules: z.object({
    layers: z.array(z.object({ module: z.string(), error: z.number(), limit: z.number() })),
    culprit: Site.extend({
      /** `wrong`: its result is. `extra`: the CPU does not run it. `skipped`: only the CPU does. */
      finding: z.enum(["wrong", "ignores-precision", "extra", "skipped", "module-only"]),
    }).optional(),
  }),
  executeProbed: z.object({ outputs: z.array(OutputHeader) }),
  trace: z.object({}),
  reproduce: z.object({}),
  runReproducer: Finding,
  listModules: z.array(
    z.object({ name: z.string(), caller: z.string().nullable(), products: z.int() }),
  ),
  canary: z.object({
    canary: Canary,
    executions: z.int(),
    deviceKind: z.string(),
    peakFlops: z.number().nullable(),
  }),
  probe: Finding,
} satisfies Record<keyof Requests, z.ZodType>;

export type Reply<Type extends keyof Requests> = z.infer<(typeof Replies)[Type]>;
