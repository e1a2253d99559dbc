import { z } from "zod";
import { CHANGES } from "../compare/compare.js";
import { FORMAT_VERSION, TimedModel } from "../compare/views.js";
import { CellTiming, TpuCompile } from "../protocol/performance.js";
import { Artifact, Blame, CellResult, OperatorSupport, Result, Run } from "../protocol/results.js";
import {
  Dtype,
  Mode,
  Parallelism,
  Precision,
  Reason,
  Stage,
  Status,
  TpuTarget,
  Workload,
} from "../protocol/vocabulary.js";

const Notes = z.array(z.string()).describe("What this report does not show.");

export const PublishedArtifact = Artifact.extend({
  path: z.string().optional().describe("Relative to the report. Absent once the store pruned it."),
});
export type PublishedArtifact = z.infer<typeof PublishedArtifact>;

export const CoverageModel = Result.omit({
  durationMs: true,
  performance: true,
  awaitsTimings: true,
}).extend({
  noResult: z.boolean().optional().describe("Planned, but the run holds no result for it."),
  blame: Blame.omit({ durationMs: true }).optional(),
  tpuCompile: z.array(TpuCompile.omit({ estimates: true })),
  cells: z.array(CellResult.omit({ durationMs: true })),
  artifacts: z.array(PublishedArtifact),
  reproducer: z.string().optional().describe("The path of an archive of its reproducer's files."),
});
export type CoverageModel = z.infer<typeof CoverageModel>;

export const Tally = z.record(Status, z.number());
export type Tally = z.infer<typeof Tally>;

export const Totals = z.object({
  models: Tally,
  operators: Tally.optional().describe("No other total counts them."),
  noResult: z.int().describe("Of the models in error, those that have no result."),
  knownFailures: z.int().describe("Of the failing models, those that fail only as listed."),
  trained: Tally,
  sliced: Tally.optional().describe(
    "Every other count of models takes a slice that passes as a skip.",
  ),
  synthetic: Tally,
  unknownWeights: Tally.optional().describe("Models whose own code gave them their weights."),
  architectures: Tally.describe("An architecture takes the gravest status among its models."),
  downloads: Tally,
  cells: Tally,
  byModeAndPrecision: z.array(z.object({ mode: Mode, precision: Precision, cells: Tally })),
  byParallelism: z
    .array(z.object({ parallel: Parallelism, ranks: z.int(), models: Tally, cells: Tally }))
    .optional(),
  funnel: z.array(z.object({ stage: Stage, reached: z.int(), stopped: Tally })),
  tpuCompile: z.array(z.object({ target: TpuTarget, models: Tally })),
});
export type Totals = z.infer<typeof Totals>;

export const Dependents = z
  .object({ models: z.int(), downloads: z.number() })
  .describe("The models whose exported graphs hold an operator.");
export type Dependents = z.infer<typeof Dependents>;

export const Fix = z.object({
  title: z.string(),
  reason: Reason,
  op: z.string().optional(),
  unblocks: z.int().describe("Models that have no other known cause of failure."),
  unblocksDownloads: z.number(),
  affectsDownloads: z.number(),
  models: z.array(z.string()).describe("The key of each model that it affects."),
  operators: z.array(z.string()).optional().describe("The same for operators."),
  dependents: Dependents.optional().describe("Of its operator, whether they fail or not."),
  bugReport: z.string().optional().describe("The path of a Markdown file, ready to file."),
});
export type Fix = z.infer<typeof Fix>;

export const OperatorUse = z.object({
  op: z.string(),
  support: OperatorSupport,
  models: z.int(),
  passingModels: z.int(),
  calls: z.int(),
  downloads: z.number().optional(),
});
export type OperatorUse = z.infer<typeof OperatorUse>;

const Changed = z.object({ key: z.string(), change: z.enum(CHANGES), drift: z.boolean() });

export const CoverageReport = z.object({
  formatVersion: z.literal(FORMAT_VERSION),
  report: z.literal("coverage"),
  run: Run,
  notes: Notes,
  models: z.array(CoverageModel),
  totals: Totals,
  fixNext: z.array(Fix),
  operators: z.array(OperatorUse),
  operatorChecks: z.array(CoverageModel).optional().describe("The result of each `op:NAME`."),
  changes: z
    .object({
      since: z.string().describe("The baseline's id, or else the previous comparable run's."),
      cells: z.record(z.enum(CHANGES), z.int()),
      models: z.array(Changed),
      operators: z.array(Changed).optional(),
    })
    .optional(),
});
export type CoverageReport = z.infer<typeof CoverageReport>;

export const PerformanceCell = CellTiming.extend({
  error: z.number().optional(),
  speedupOverStrict: z.number().optional().describe("At the same precision."),
  speedupOverCpu: z.number().optional().describe("Over PyTorch's own CPU backend."),
  costOverMedium: z.number().optional().describe("Step time over that at medium, in this mode."),
  paybackSteps: z
    .int()
    .nullable()
    .optional()
    .describe("Steps after which this mode has cost less in all than strict; null: never."),
});
export type PerformanceCell = z.infer<typeof PerformanceCell>;

export const PerformanceModel = TimedModel.extend({
  weights: Result.shape.weights,
  architecture: z.string().optional(),
  parameters: z.number().optional(),
  cells: z.array(PerformanceCell).describe("Only cells that passed."),
  artifacts: z.array(PublishedArtifact),
});
export type PerformanceModel = z.infer<typeof PerformanceModel>;

const MeanRatio = z.object({
  workload: Workload.optional(),
  dtype: Dtype.optional(),
  ranks: z.int().optional(),
  parallel: Parallelism.optional(),
  mode: Mode,
  precision: Precision,
  cells: z.int(),
  geometricMean: z.number(),
});

export const PerformanceTotals = z.object({
  timedModels: z.int(),
  timedCells: z.int(),
  recompiledCells: z.int().describe("These recompiled while being timed, and enter no ratio."),
  speedupOverStrict: z.array(MeanRatio),
  costOverMedium: z.array(MeanRatio),
});
export type PerformanceTotals = z.infer<typeof PerformanceTotals>;

export const PerformanceReport = z.object({
  formatVersion: z.literal(FORMAT_VERSION),
  report: z.literal("performance"),
  run: Run.omit({ probes: true }),
  notes: Notes,
  models: z.array(PerformanceModel),
  notMeasured: z
    .array(CoverageModel.pick({ id: true, key: true, status: true, reason: true, noResult: true }))
    .describe("Planned models with no timing and no estimate."),
  totals: PerformanceTotals,
});
export type PerformanceReport = z.infer<typeof PerformanceReport>;
