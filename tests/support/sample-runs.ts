/** Made-up results in the stored format, for the tests and the benchmark of reports. */
import { modelVerdict, plannedCells } from "../../src/protocol/cells.js";
import { bareResult } from "../../src/protocol/checks.js";
import type { Conditions } from "../../src/protocol/conditions.js";
import { DEFAULT_SETTINGS, type JobSettings } from "../../src/protocol/job.js";
import type { CellTiming } from "../../src/protocol/performance.js";
import { PROBES, probesView } from "../../src/protocol/probes.js";
import type { CellResult, Result, Run } from "../../src/protocol/results.js";
import type { CellKey } from "../../src/protocol/vocabulary.js";
import type { Store } from "../../src/store/store.js";

export const HOSTILE =
  '<img src=x onerror="window.hacked=1"></script><script>window.hacked=1</script> ]]> \u0000\u001b[3 \ud800 | [a](http://x.invalid) @someone';

export const SETTINGS: JobSettings = { ...DEFAULT_SETTINGS, backend: "cpu" };

export const CONDITIONS: Conditions = {
  backend: "cpu",
  deviceCount: 1,
  deviceKind: "cpu",
  attention: "math",
  harness: { version: "0.1.0", sha256: "a".repeat(64) },
  node: "20.20.2",
  python: "3.11.7",
  packages: { "torch-tpu": { version: "0.2.0" }, torch: { version: "2.14.1" } },
  environment: {},
  machine: { cpu: "Sample CPU", cores: 2, memoryBytes: 24e9, os: "Linux" },
  verdictRule: { version: 1, calibrated: true },
  canary: { products: [], functionErrors: {} },
};

const ERRORS = { medium: 2.1374e-3, high: 4.0391e-6, highest: 2.2817e-7 };
const STEP_MS = { strict: 120, debug: 200, fuse: 70, compile: 40, export: 110 };

function measuredCell(key: CellKey, error: number): CellResult {
  const yardstick = ERRORS[key.precision];
  const limit = 4 * yardstick + 1e-6;
  const measurements = (["rms", "centred", "max", "rows", "channels"] as const).map((measure) => ({
    measure,
    value: error * (1 + 1e-9 / 3),
    yardstick: yardstick * (1 + 1e-9 / 3),
    float32: 1e-7 / 3,
    floorScale: 1,
    zeroValue: 1,
    elements: 24576,
  }));
  return {
    ...key,
    status: "pass",
    error,
    limit,
    decidedBy: { output: "logits", measure: "rms", value: error, limit },
    outputs: [
      { name: "logits", dtype: "float32", shape: [2, 32, 384], kind: "signal", measurements },
    ],
    proof: { executions: 120, compilations: 14 },
    reference: "float64",
    durationMs: 812,
  };
}

export function timing(key: CellKey, medianMs: number, firstMs = 2000): CellTiming {
  return {
    ...key,
    first: {
      totalMs: firstMs,
      traceMs: firstMs * 0.3,
      compileMs: firstMs * 0.6,
      runMs: firstMs * 0.1,
      compilations: 14,
    },
    steady: {
      samplesMs: Array.from({ length: 11 }, (_, index) => medianMs * (0.95 + index / 100)),
      medianMs,
      spreadMs: medianMs * 0.05,
      itemsPerSecond: 2000 / medianMs,
      warmupSteps: 2,
      recompilations: 0,
    },
    shapeChange: { shape: "2x48", totalMs: firstMs * 0.8, compilations: 11 },
    peakMemoryBytes: 9e8,
  };
}

interface ModelOptions extends Partial<Result> {
  /** What differs from a passing cell. */
  cell?: (key: CellKey) => Partial<CellResult> | undefined;
  slowdown?: number;
}

export function sampleModel(id: string, options: ModelOptions = {}): Result {
  const { cell, slowdown = 1, ...rest } = options;
  const keys = plannedCells(SETTINGS);
  const cells = keys.map((key) => {
    const change = cell?.(key);
    return { ...measuredCell(key, change?.error ?? ERRORS[key.precision]), ...change };
  });
  const timed = keys.filter(
    ({ mode, precision }) =>
      mode === "compile" || (precision === "medium" && (mode === "strict" || mode === "fuse")),
  );
  const passes = { medium: 1, high: 1.5, highest: 2.5 };
  return {
    id,
    key: id,
    weights: "trained",
    revision: "1".repeat(40),
    downloads: 1000,
    ...modelVerdict(cells),
    reused: false,
    attempts: [{ worker: "local", startedAt: "2026-01-01T00:00:00.000Z", outcome: "finished" }],
    durationMs: 30_000,
    info: {
      architecture: "bert",
      className: "BertModel",
      library: "transformers",
      modality: "text",
      parameters: 22_713_216,
      missingWeights: [],
      unusedWeights: [],
      inputs: { input_ids: "int64[2,32]" },
      notes: [],
    },
    graph: {
      sha256: "b".repeat(64),
      operators: {
        "aten.addmm.default": { count: 36, support: "implemented" },
        "aten.layer_norm.default": { count: 13, support: "decomposed" },
      },
    },
    advice: {
      budget: 1e-3,
      precision: "high",
      levels: SETTINGS.precisions.map((precision) => ({
        precision,
        error: ERRORS[precision],
        cosine: 0.99999,
      })),
    },
    tpuCompile: [
      {
        target: "v6e",
        status: "pass",
        workload: "forward",
        shape: "2x32",
        dtype: "float32",
        hbmBytes: 143_730_720,
        hbmCapacityBytes: 32e9,
        estimates: {
          compileMs: 2400,
          argumentBytes: 9e7,
          temporaryBytes: 5e7,
          flops: 1.4e9,
          bytesAccessed: 2e8,
          paddingBytes: 3e6,
          smallSerialOps: 40,
          costliestFusions: [{ name: "fusion.12", source: "encoder.layer.0", cycles: 9000 }],
          roofline: {
            boundMs: 0.125,
            limitedBy: "memory",
            peakFlopsPerSecond: 918e12,
            peakBytesPerSecond: 1.6e12,
          },
        },
      },
    ],
    cells,
    // Failing cells have timings too, so that tests see the reports leave them out.
    performance: {
      shape: "2x32",
      dtype: "float32",
      cpuBaselineMs: 30,
      cells: timed.map((key) =>
        timing(
          key,
          STEP_MS[key.mode] * passes[key.precision] * slowdown,
          key.mode === "compile" ? 6000 : 2000,
        ),
      ),
    },
    artifacts: [],
    ...rest,
  };
}

/** Right at medium, and wrong above it, like an operator that ignores the precision. */
export function mismatchedModel(id: string, options: ModelOptions = {}): Result {
  const message = "logits: rms error 8.4e-4 is over its limit";
  return sampleModel(id, {
    cell: ({ precision }) =>
      precision === "medium"
        ? undefined
        : { status: "fail", reason: "mismatch", stage: "compare", message, error: 8.4e-4 },
    blame: {
      kind: "op",
      module: "encoder.layer.3.output.dense",
      op: "aten::addmm",
      shapes: ["float32[64,384]"],
      source: "model.py:41",
      ignoresPrecision: true,
      cell: "forward/default/strict/highest",
      summary: "aten::addmm in encoder.layer.3.output.dense ignores the precision.",
      layers: [0, 1, 2, 3, 4, 5].map((layer) => ({
        module: `encoder.layer.${layer}.output.dense`,
        error: layer < 3 ? 2e-7 : 8e-4,
        limit: 2e-6,
      })),
      durationMs: 900,
    },
    ...options,
  });
}

/** Every cell ends the same way, before any output. */
export function stoppedModel(
  id: string,
  verdict: Partial<CellResult>,
  options: ModelOptions = {},
): Result {
  const nothing = { error: undefined, limit: undefined, decidedBy: undefined, outputs: [] };
  return sampleModel(id, {
    cell: () => ({ ...nothing, ...verdict }),
    tpuCompile: [],
    advice: undefined,
    ...options,
  });
}

interface RunOptions extends Partial<Run> {
  /** Planned models that get no result. */
  unfinished?: string[];
}

/** Each run starts a day after the last. */
export function createRun(store: Store, keys: readonly string[], options: RunOptions = {}): Run {
  const { unfinished = [], ...rest } = options;
  const count = store.listRuns().length;
  const plan = [...unfinished, ...keys].map((id) => ({
    id,
    key: id,
    source: { kind: "hub", repo: id } as const,
  }));
  const probes = rest.probes ? [] : [bareResult(PROBES[0], { status: "pass", message: "" })];
  const run: Run = {
    id: `run-${count + 1}`,
    backend: "cpu",
    state: unfinished.length > 0 ? "partial" : "complete",
    startedAt: new Date(Date.UTC(2026, 0, count + 1)).toISOString(),
    selection: "suite sample",
    plannedModels: plan.length,
    settings: SETTINGS,
    conditions: CONDITIONS,
    probes: probesView(probes),
    ...rest,
  };
  store.createRun(run, [...plan, ...PROBES.slice(0, probes.length)]);
  for (const probe of probes) store.saveResult(run.id, probe);
  return run;
}

export function saveRun(store: Store, results: readonly Result[], options: RunOptions = {}): Run {
  const run = createRun(
    store,
    results.map((result) => result.key),
    options,
  );
  for (const result of results) store.saveResult(run.id, result);
  return run;
}
