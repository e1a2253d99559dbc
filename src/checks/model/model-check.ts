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
import { compileWeightless, isSettled } from "./tpu-fit.js";
import { ModelWorkspace } from "./workspace.js";

const KEPT_LOG_CHARACTERS = 200_000;

const KeptFindings = Result.pick({
  info: true,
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

  private withWorkspace<T>(
    model: LocalModel,
    work: (workspace: ModelWorkspace) => Promise<T>,
  ): Promise<T> {
    const weightBytes = model.weights === "trained" ? (model.float32Bytes ?? 0) : 0;
    const bytes = Math.max(...casesOf(this.job.settings).map((c) => memoryFor(c, weightBytes)));
    return this.machine.memory.spend(bytes, async () => {
      const workspace = new ModelWorkspace(this.machine, this.job, model, this.context.signal);
      try {
        return await work(workspace);
      } finally {
        await workspace.close();
      }
    });
  }

  private async check(model: LocalModel): Promise<Result> {
    const place = model.kind === "script" ? [model.location, process.cwd()] : "";
    const identity = [model.kind, model.revision, model.libraries, place];
    const cache = new ResultCache(this.machine, this.job, identity, KeptFindings);
    const recalled = await cache.recall();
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
        if (isReusable(cases.findings))
          await cache.keep(KeptFindings.parse(cases.findings), workspace);
      }
      const { findings } = cases;
      return this.assemble(
        model,
        { findings, artifacts: workspace.artifacts },
        recalled !== undefined,
      );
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
