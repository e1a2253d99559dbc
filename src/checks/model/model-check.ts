import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { logTail } from "../../machine/log-tail.js";
import type { Machine } from "../../machine/machine.js";
import { modelVerdict } from "../../protocol/cells.js";
import type { Check, JobContext } from "../../protocol/checker.js";
import { bareResult, unjudgedResult } from "../../protocol/checks.js";
import { ModelProblem, messageOf } from "../../protocol/errors.js";
import type { Job, ModelSpec } from "../../protocol/job.js";
import type { TpuCompile } from "../../protocol/performance.js";
import { Result } from "../../protocol/results.js";
import { type Case, casesOf } from "../../protocol/workloads.js";
import { Downloads } from "../../sources/hub/downloads.js";
import {
  type LocalModel,
  type MaterializeContext,
  materializeConfig,
} from "../../sources/hub/materialize.js";
import { adviseOnPrecision } from "../../verdict/advice.js";
import { ArtifactFailure, saveArtifacts } from "../shared/artifacts.js";
import { ResultCache, type Work } from "../shared/result-cache.js";
import { RUNNER_BYTES } from "../shared/workspace.js";
import { Cases, type Findings } from "./cases.js";
import { withKernelLibraries } from "./kernel-libraries.js";
import { slice } from "./slicing.js";
import { compileWeightless, isSettled } from "./tpu-fit.js";
import { ModelWorkspace } from "./workspace.js";

const KEPT_LOG_CHARACTERS = 200_000;

const KeptFindings = Result.pick({
  info: true,
  slice: true,
  graph: true,
  tpuCompile: true,
  cells: true,
  porting: true,
  missingOperators: true,
}).extend({ functionError: z.number().optional() });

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

  private async withWorkspace<T>(
    model: LocalModel,
    work: (workspace: ModelWorkspace) => Promise<T>,
  ): Promise<T> {
    const workspace = new ModelWorkspace(this.machine, this.job, model, this.context.signal);
    try {
      return await work(workspace);
    } finally {
      this.context.onRead?.(...workspace.dependencies.paths());
      await workspace.close();
    }
  }

  private withMemory<T>({ model }: ModelWorkspace, work: () => Promise<T>): Promise<T> {
    const weightBytes = model.kind === "folder" ? (model.float32Bytes ?? 0) : 0;
    const bytes = Math.max(...casesOf(this.job.settings).map((c) => memoryFor(c, weightBytes)));
    return this.machine.memory.spend(bytes, work);
  }

  private async check(model: LocalModel): Promise<Result> {
    const { onProgress, onRead, beforeTimings } = this.context;
    const place = model.kind === "script" ? [model.location, process.cwd()] : "";
    const identity = [model.kind, model.revision, model.libraries, place];
    const cache = new ResultCache(this.machine, this.job, identity, KeptFindings);
    const recalled = await cache.recall();
    if (recalled) onRead?.(recalled.read, []);
    if (recalled && !this.job.settings.performance) return this.assemble(model, recalled, true);
    return this.withWorkspace(model, async (workspace) => {
      await slice(workspace, (detail) => onProgress({ stage: "download", detail, cellsDone: 0 }));
      const cases = new Cases(workspace, onProgress);
      const work = { findings: cases.findings, artifacts: workspace.artifacts };
      if (recalled) {
        Object.assign(work.findings, recalled.findings);
        work.artifacts.push(...recalled.artifacts);
      } else {
        await this.withMemory(workspace, () => cases.run());
        await keepLog(workspace);
        if (isReusable(work.findings))
          await cache.keep(KeptFindings.parse(work.findings), workspace);
      }
      const verdict = await this.assemble(model, work, recalled !== undefined);
      if (!cases.hasTimings) return verdict;

      await beforeTimings?.(verdict);
      const earlier = work.artifacts.length;
      // Our own trouble must not erase a failure that was seen before it.
      await this.withMemory(workspace, () => cases.timeAll()).catch((error) => {
        if (workspace.signal.aborted || verdict.status !== "fail") throw error;
      });
      const profiles = await saveArtifacts(work.artifacts.slice(earlier), this.context);
      const artifacts = [...verdict.artifacts, ...profiles];
      return { ...verdict, artifacts, performance: work.findings.performance };
    });
  }

  private async assemble(
    model: LocalModel,
    work: Work<Findings>,
    reused: boolean,
  ): Promise<Result> {
    const { functionError, ...findings } = work.findings;
    const artifacts = await saveArtifacts(work.artifacts, this.context);
    return {
      ...bareResult(this.job.subject, modelVerdict(findings.cells)),
      ...{
        weights: findings.slice ? "sliced" : model.weights,
        revision: model.revision,
        reused,
        artifacts,
      },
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
        (model) =>
          this.withWorkspace(model, (each) => this.withMemory(each, () => compileWeightless(each))),
      );
    } catch {
      this.context.signal.throwIfAborted();
      return [];
    }
  }
}

/** For the reference's process, or for all the ranks of a group, which have no float64. */
function memoryFor({ weightCopies, ranks = 1 }: Case, weightBytes: number): number {
  return ranks * RUNNER_BYTES + Math.max(1, ranks / 2) * weightCopies * weightBytes;
}

/** A failure is never kept, so that each is confirmed by a run of its own. */
function isReusable({ cells, tpuCompile }: Findings): boolean {
  const settled = cells.every(({ status }) => status === "pass" || status === "skip");
  return settled && tpuCompile.every(isSettled);
}

async function keepLog(workspace: ModelWorkspace): Promise<void> {
  const text = await logTail(workspace.log, 0, KEPT_LOG_CHARACTERS);
  if (text === "") return;
  const path = join(workspace.folder, "kept.log");
  await writeFile(path, `${text}\n`);
  workspace.artifacts.push({ kind: "log", name: "runner.log", path });
}
