import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { join } from "node:path";
import type { LocalModel } from "../../sources/hub/materialize.js";
import type { Job, JobSettings } from "../../protocol/job.js";
import type { Artifact } from "../../protocol/results.js";
import type { Reply, Requests } from "../../protocol/runner.js";
import type { Stage } from "../../protocol/vocabulary.js";
import { type RequestOptions, Runner, RunnerFailure } from "../../machine/runner.js";
import { Dependencies } from "../shared/dependencies.js";
import type { Machine } from "../../machine/machine.js";

/** A short --timeout is meant for a cell, not for reading weights from disk. */
const SHORTEST_HOST_TIMEOUT_SECONDS = 30;

export interface LoadedRunner {
  runner: Runner;
  loaded: Reply<"load">;
}

export interface RunnerChoice {
  role: "host" | "device";
  /** Compile everything anew, as a second opinion or a cold timing must. */
  cold?: boolean;
  weightless?: boolean;
}

/** One job's scratch folder, runners and artifacts. Closing it leaves nothing behind. */
export class Workspace {
  readonly artifacts: (Pick<Artifact, "kind" | "name"> & { path: string })[] = [];
  private readonly runners = new Set<Runner>();
  private folders = 0;

  private constructor(
    readonly machine: Machine,
    readonly job: Job,
    readonly model: LocalModel,
    readonly folder: string,
    readonly signal: AbortSignal,
    readonly dependencies: Dependencies,
  ) {}

  static async open(
    machine: Machine,
    job: Job,
    model: LocalModel,
    signal: AbortSignal,
  ): Promise<Workspace> {
    const { scratch, startedMs } = await machine.launcher.server();
    const dependencies = new Dependencies({ jobMs: Date.now(), serverMs: startedMs });
    const folder = await mkdtemp(join(scratch, "job-"));
    return new Workspace(machine, job, model, folder, signal, dependencies);
  }

  get settings(): JobSettings {
    return this.job.settings;
  }

  get log(): string {
    return join(this.folder, "runner.log");
  }

  onDevice(stage: Stage): RequestOptions {
    return { stage, timeoutSeconds: this.settings.timeoutSeconds };
  }

  onHost(stage: Stage): RequestOptions {
    const timeoutSeconds = Math.max(this.settings.timeoutSeconds, SHORTEST_HOST_TIMEOUT_SECONDS);
    return { stage, timeoutSeconds };
  }

  async newFolder(): Promise<string> {
    const folder = join(this.folder, String(this.folders++));
    await mkdir(folder);
    return folder;
  }

  /** A new process with the model loaded. */
  async start({ role, cold, weightless }: RunnerChoice): Promise<LoadedRunner> {
    const server = await this.machine.launcher.server();
    const reusePrograms = !cold && !this.settings.fresh;
    const runner = await Runner.start(server, { role, log: this.log, reusePrograms }, this.signal);
    this.runners.add(runner);
    try {
      const request = { ...this.loadRequest(), weightless };
      return { runner, loaded: await runner.request("load", request, this.onHost("load")) };
    } catch (error) {
      await this.retire(runner);
      throw error;
    }
  }

  async retire(runner: Runner): Promise<void> {
    const canAnswer = runner.alive && !this.signal.aborted;
    const asking = canAnswer ? runner.request("dependencies", {}, this.onHost("load")) : undefined;
    this.dependencies.add(asking && (await unlessFailed(asking)));
    await runner.stop();
    this.runners.delete(runner);
  }

  async using<T>(choice: RunnerChoice, work: (started: LoadedRunner) => Promise<T>): Promise<T> {
    const started = await this.start(choice);
    try {
      return await work(started);
    } finally {
      await this.retire(started.runner);
    }
  }

  /** For heavy work outside any runner, which must not overlap another job's timing either. */
  async apartFromTimings<T>(work: () => Promise<T>): Promise<T> {
    const options = { role: "host", log: this.log, reusePrograms: false } as const;
    const holder = await Runner.start(await this.machine.launcher.server(), options, this.signal);
    try {
      await holder.request("reserve", { alone: false }, this.onHost("compile"));
      return await work();
    } finally {
      await holder.stop();
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.runners].map((runner) => runner.stop()));
    await rm(this.folder, { recursive: true, force: true });
  }

  private loadRequest(): Requests["load"] {
    const { kind, location, baseLocation } = this.model;
    const { allowRemoteCode, allowPickle, inputs } = this.settings;
    const { file, ...sizes } = inputs;
    const source = { kind, location, baseLocation, key: this.job.model.key };
    return { ...source, ...sizes, allowRemoteCode, allowPickle, inputsFile: file?.path };
  }
}

/** For extras, such as blame, whose failure must not cost a model its verdict. */
export async function unlessFailed<T>(work: Promise<T>): Promise<T | undefined> {
  const result = await orFailure(work);
  return result instanceof RunnerFailure ? undefined : result;
}

export async function orFailure<T>(work: Promise<T>): Promise<T | RunnerFailure> {
  try {
    return await work;
  } catch (error) {
    if (error instanceof RunnerFailure) return error;
    throw error;
  }
}
