import { readdir } from "node:fs/promises";
import { join } from "node:path";
import type { z } from "zod";
import type { ModelInfo } from "../protocol/results.js";
import { type CaseKey, type OutputHeader, Replies, type Reply } from "../protocol/runner.js";
import type { OutputStatistics } from "../protocol/statistics.js";
import type { Backend, Precision } from "../protocol/vocabulary.js";
import { injectedFunctionErrors } from "../verdict/limit.js";
import { type OutputMeter, openMeter } from "./output-meter.js";
import type { Workbench } from "./workbench.js";

const Written = Replies.load.extend({ manifest: Replies.reference });
type Written = z.infer<typeof Written>;

/** The reference and yardsticks of one case, and the means to measure a cell against them. */
export class Reference {
  readonly fingerprint: string;
  readonly info: ModelInfo;
  readonly manifest: Reply<"reference">;
  private readonly meters = new Map<Precision, Promise<OutputMeter[]>>();

  constructor(
    readonly key: CaseKey,
    written: Written,
    private readonly backend: Backend,
  ) {
    ({ fingerprint: this.fingerprint, info: this.info, manifest: this.manifest } = written);
  }

  /** Rejects with InvalidReference, which is best known before the device does any work. */
  metersAt(precision: Precision): Promise<OutputMeter[]> {
    const meters = this.meters.get(precision) ?? this.openMeters(precision);
    this.meters.set(precision, meters);
    return meters;
  }

  async measure(
    file: string,
    produced: OutputHeader[],
    precision: Precision,
  ): Promise<OutputStatistics[]> {
    const meters = await this.metersAt(precision);
    const unclaimed = new Map(produced.map((header) => [header.name, header]));
    const statistics = this.manifest.outputs.map((expected, index) => {
      const defect = defectOf(expected, unclaimed.get(expected.name));
      unclaimed.delete(expected.name);
      const meter = meters[index];
      return defect || !meter ? unmeasured(expected, defect) : meter(file);
    });
    const extra = {
      kind: "shape",
      count: 1,
      detail: "only the device returns this output",
    } as const;
    return Promise.all([
      ...statistics,
      ...[...unclaimed.values()].map((h) => unmeasured(h, extra)),
    ]);
  }

  private openMeters(precision: Precision): Promise<OutputMeter[]> {
    const { reference, float32, yardsticks, paddingMasks, outputs, kinked } = this.manifest;
    const path = (name: string): string => join(this.key.folder, name);
    const { samples = [], further, tipped } = yardsticks[precision] ?? {};
    // Any of countless kinks may tip, and move any row of a gradient, so none can be set apart.
    const jumps = kinked && tipped ? [tipped] : [];
    const standards = {
      reference: path(reference),
      float32: path(float32),
      tipped: tipped && !kinked ? path(tipped) : undefined,
      wholeOnly: jumps.length > 0,
      paddingMasks,
      backend: this.backend,
    };
    const meters = outputs.map((header) => {
      const more = further?.outputs.includes(header.name) ? further.samples : [];
      return openMeter(header, {
        ...standards,
        samples: [...samples, ...more, ...jumps].map(path),
      });
    });
    return Promise.all(meters);
  }
}

function unmeasured(header: OutputHeader, defect: OutputStatistics["defect"]): OutputStatistics {
  return { ...header, kind: "signal", defect, measurements: [] };
}

function defectOf(expected: OutputHeader, actual?: OutputHeader): OutputStatistics["defect"] {
  if (!actual) return { kind: "missing", count: 1, detail: "the device did not return it" };
  if (actual.shape.join() !== expected.shape.join()) {
    return {
      kind: "shape",
      count: 1,
      detail: `its shape is [${actual.shape}], not [${expected.shape}]`,
    };
  }
  if (actual.dtype !== expected.dtype) {
    return {
      kind: "dtype",
      count: 1,
      detail: `its dtype is ${actual.dtype}, not ${expected.dtype}`,
    };
  }
  return undefined;
}

export async function obtainReference(
  bench: Workbench,
  { workload, variant }: Omit<CaseKey, "folder">,
  onLoaded: (info: ModelInfo) => void,
): Promise<Reference> {
  const { cache, conditions } = bench.machine;
  const { model, settings } = bench;
  const { backend, precisions, inputs, fresh } = settings;
  const functionErrors = injectedFunctionErrors(conditions.canary.functionErrors, backend);
  // A reference never touches TorchTPU, so it outlives a change to it.
  const { "torch-tpu": _runtime, libtpu: _compiler, ...packages } = conditions.packages;
  const cacheKey = [
    [conditions.harness, conditions.python, conditions.machine.cpu, packages, functionErrors],
    [bench.job.model.key, model.kind, model.revision, settings.allowRemoteCode],
    [workload, variant, precisions, inputs],
  ];
  // A script's revision does not cover what it imports or reads.
  const cacheable = model.kind !== "script";
  const known = cacheable && !fresh ? await cache.get("references", cacheKey, Written) : undefined;
  if (known) {
    onLoaded(known.value.info);
    return new Reference({ workload, variant, folder: known.folder }, known.value, backend);
  }

  const key = { workload, variant, folder: await bench.newFolder() };
  const written = await bench.using({ role: "host" }, async ({ runner, loaded }) => {
    onLoaded(loaded.info);
    const request = { case: key, precisions, functionErrors };
    return {
      ...loaded,
      manifest: await runner.request("reference", request, bench.onHost("reference")),
    };
  });
  if (cacheable) {
    const files = (await readdir(key.folder)).map((name) => [name, join(key.folder, name)]);
    await cache.put("references", cacheKey, written, Object.fromEntries(files));
  }
  return new Reference(key, written, backend);
}
