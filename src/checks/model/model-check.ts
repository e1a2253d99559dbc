import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { logTail } from "../../machine/log-tail.js";
import type { Machine } from "../../machine/machine.js";
import { modelVerdict } from "../../protocol/cells.js";
import type { Check, JobContext } from "../../protocol/checker.js";
import { bareResult, unjudgedResult } from "../../protocol/checks.js";
import { ModelProblem, messageOf } from "../../protocol/errors.js";
import type { Job, ModelSpec } from "../../protocol/job.js";
import type { TpuCompile } from "../../protocol/performance.js";
import type { Artifact, Result } from "../../protocol/results.js";
import { casesOf } from "../../protocol/workloads.js";
import { Downloads } from "../../sources/hub/downloads.js";
import {
  type LocalModel,
  type MaterializeContext,
  materializeConfig,
} from "../../sources/hub/materialize.js";
import { adviseOnPrecision } from "../../verdict/advice.js";
import { Cases } from "./cases.js";
import { withKernelLibraries } from "./kernel-libraries.js";
import { keepResult, type Recalled, recallResult } from "./result-cache.js";
import { compileWeightless } from "./tpu-fit.js";
import { Workspace } from "./workspace.js";

const RUNNER_BYTES = 1.5 * 1024 ** 3;
const KEPT_LOG_CHARACTERS = 200_000;

/** The store's trouble, which the queue must hear of, unlike a model's. */
class ArtifactFailure extends Error {}

export function modelCheck(machine: Machine): Check<ModelSpec> {
  const downloads = new Downloads();
  return {
    run: (job, context) => new ModelJob(machine, job, context).result(downloads),
    expect: (job) => downloads.startEarly(job),
    close: () => downloads.close(),
  };
}

class ModelJob {
  constructor(
    private readonly machine: Machine,
    private readonly job: Job<ModelSpec>,
    private readonly context: JobContext,
  ) {}

  async result(downloads: Downloads): Promise<Result> {
    try {
      return await this.withModel(
        (context) => downloads.take(this.job, context),
        (model) =>
          withKernelLibraries(
            this.machine,
            (libraries) => this.check({ ...model, libraries }),
            ({ cells }) => cells,
          ),
      );
    } catch (error) {
      this.context.signal.throwIfAborted();
      if (error instanceof ArtifactFailure) throw error.cause;
      if (!(error instanceof ModelProblem)) {
        const outcome = { status: "error", reason: "environment" } as const;
        return unjudgedResult(this.job, outcome, "execute", messageOf(error));
      }
      const result = unjudgedResult(this.job, error.outcome, error.stage, error.message);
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

  private withWorkspace<T>(
    model: LocalModel,
    work: (workspace: Workspace) => Promise<T>,
  ): Promise<T> {
    const copies = Math.max(...casesOf(this.job.settings).map((c) => c.weightCopies));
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

  private async check(model: LocalModel): Promise<Result> {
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
      return this.assemble(
        model,
        { findings, artifacts: workspace.artifacts },
        recalled !== undefined,
      );
    });
  }

  private async assemble(model: LocalModel, work: Recalled, reused: boolean): Promise<Result> {
    const { functionError, ...findings } = work.findings;
    const artifacts: Artifact[] = [];
    for (const { kind, name, path } of work.artifacts) {
      const saved = await this.context.saveArtifact(path).catch((cause) => {
        throw new ArtifactFailure(name, { cause });
      });
      artifacts.push({ kind, name, ...saved });
    }
    return {
      ...bareResult(this.job.subject, modelVerdict(findings.cells)),
      ...{ weights: model.weights, revision: model.revision, reused, artifacts },
      ...model.listing,
      ...findings,
      advice: adviseOnPrecision(findings.cells, this.job.settings.errorBudget, functionError),
    };
  }

  /** A model too large to run here may still be compiled. Where it cannot be, the skip stands. */
  private async compileFromConfig(): Promise<TpuCompile[]> {
    if (this.job.settings.tpuTargets.length === 0) return [];
    try {
      return await this.withModel(
        (context) => materializeConfig(this.job.subject, this.job.settings, context),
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
