import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { type LocalModel, type MaterializeContext, materializeConfig } from "../../sources/hub/materialize.js";
import { modelVerdict, unjudgedModel } from "../../protocol/cells.js";
import type { JobContext } from "../../protocol/checker.js";
import { ModelProblem, messageOf } from "../../protocol/errors.js";
import type { Job } from "../../protocol/job.js";
import type { TpuCompile } from "../../protocol/performance.js";
import type { Artifact, ModelResult } from "../../protocol/results.js";
import { logTail } from "../../machine/log-tail.js";
import { adviseOnPrecision } from "../../verdict/advice.js";
import type { Machine } from "../../machine/machine.js";
import { keepResult, type Recalled, recallResult } from "./result-cache.js";
import { compileWeightless } from "./tpu-fit.js";
import { Cases } from "./cases.js";
import { Workspace } from "./workspace.js";

const RUNNER_BYTES = 1.5 * 1024 ** 3;
/** Copies of the float32 weights that are alive at once; training adds gradients and updates. */
const WEIGHT_COPIES = { inference: 6, training: 20 };
const KEPT_LOG_CHARACTERS = 200_000;

/** The store's trouble, which the queue must hear of, unlike a model's. */
class ArtifactFailure extends Error {}

export async function handleJob(
  machine: Machine,
  job: Job,
  context: JobContext,
): Promise<ModelResult> {
  const started = performance.now();
  const result = await new ModelJob(machine, job, context).result();
  return { ...result, durationMs: Math.round(performance.now() - started) };
}

class ModelJob {
  constructor(
    private readonly machine: Machine,
    private readonly job: Job,
    private readonly context: JobContext,
  ) {}

  async result(): Promise<ModelResult> {
    try {
      return await this.withModel(
        (context) => this.machine.downloads.take(this.job, context),
        (model) => this.validate(model),
      );
    } catch (error) {
      this.context.signal.throwIfAborted();
      if (error instanceof ArtifactFailure) throw error.cause;
      if (!(error instanceof ModelProblem)) {
        return unjudgedModel(
          this.job,
          { status: "error", reason: "environment" },
          "execute",
          messageOf(error),
        );
      }
      const result = unjudgedModel(this.job, error.outcome, error.stage, error.message);
      if (error.outcome.reason === "too-large") result.tpuCompile = await this.compileFromConfig();
      return result;
    }
  }

  private async withModel<T>(
    fetch: (context: MaterializeContext) => Promise<LocalModel>,
    work: (model: LocalModel) => Promise<T>,
  ): Promise<T> {
    const { signal, onProgress } = this.context;
    const model = await fetch({
      signal,
      onProgress: (detail) => onProgress({ stage: "download", detail, cellsDone: 0 }),
    });
    try {
      return await work(model);
    } finally {
      await model.release();
    }
  }

  private withWorkspace<T>(model: LocalModel, work: (workspace: Workspace) => Promise<T>): Promise<T> {
    const copies =
      WEIGHT_COPIES[this.job.settings.workloads.includes("train") ? "training" : "inference"];
    const weightBytes = model.weights === "trained" ? (model.float32Bytes ?? 0) : 0;
    return this.machine.memory.spend(RUNNER_BYTES + copies * weightBytes, async () => {
      const workspace = await Workspace.open(this.machine, this.job, model, this.context.signal);
      try {
        return await work(workspace);
      } finally {
        await workspace.close();
      }
    });
  }

  private async validate(model: LocalModel): Promise<ModelResult> {
    const recalled = await recallResult(this.machine, this.job, model);
    if (recalled && !this.job.settings.performance) return this.assemble(model, recalled, true);
    return this.withWorkspace(model, async (workspace) => {
      const cases = new Cases(workspace, this.context.onProgress);
      if (recalled) {
        Object.assign(cases.findings, recalled.findings);
        workspace.artifacts.push(...recalled.artifacts);
        await cases.timeAgain(recalled.findings.cells);
      } else {
        await cases.run();
        await keepLog(workspace);
        await keepResult(workspace, cases.findings);
      }
      const { findings } = cases;
      return this.assemble(model, { findings, artifacts: workspace.artifacts }, recalled !== undefined);
    });
  }

  private async assemble(model: LocalModel, work: Recalled, reused: boolean): Promise<ModelResult> {
    const { id, key, downloads, task } = this.job.model;
    const { functionError, ...findings } = work.findings;
    const porting = new Map(
      findings.cells.flatMap(({ porting }) =>
        porting ? [[`${porting.file}:${porting.line}`, porting]] : [],
      ),
    );
    const artifacts: Artifact[] = [];
    for (const { kind, name, path } of work.artifacts) {
      const saved = await this.context.saveArtifact(path).catch((cause) => {
        throw new ArtifactFailure(name, { cause });
      });
      artifacts.push({ kind, name, ...saved });
    }
    return {
      ...{ id, key, downloads, task, weights: model.weights, revision: model.revision },
      ...modelVerdict(findings.cells),
      ...findings,
      advice: adviseOnPrecision(findings.cells, this.job.settings.errorBudget, functionError),
      porting: porting.size > 0 ? [...porting.values()] : undefined,
      ...{ reused, artifacts, attempts: [], durationMs: 0 },
    };
  }

  /** A model too large to run here may still be compiled. Where it cannot be, the skip stands. */
  private async compileFromConfig(): Promise<TpuCompile[]> {
    if (this.job.settings.tpuTargets.length === 0) return [];
    try {
      return await this.withModel(
        (context) => materializeConfig(this.job.model, this.job.settings, context),
        (model) => this.withWorkspace(model, compileWeightless),
      );
    } catch {
      this.context.signal.throwIfAborted();
      return [];
    }
  }
}

async function keepLog(workspace: Workspace): Promise<void> {
  const text = await logTail(workspace.log, 0, KEPT_LOG_CHARACTERS);
  if (text === "") return;
  const path = join(workspace.folder, "kept.log");
  await writeFile(path, `${text}\n`);
  workspace.artifacts.push({ kind: "log", name: "runner.log", path });
}
