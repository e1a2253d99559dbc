import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { unlessFailed } from "../../machine/failure.js";
import type { Machine } from "../../machine/machine.js";
import type { RequestOptions } from "../../machine/runner.js";
import type { GroupOptions, RunnerGroup } from "../../machine/runner-group.js";
import type { Job, JobSettings, ModelSpec } from "../../protocol/job.js";
import type { Artifact } from "../../protocol/results.js";
import { type Reply, type Requests, RunnerCase } from "../../protocol/runner.js";
import type { Stage } from "../../protocol/vocabulary.js";
import type { Case } from "../../protocol/workloads.js";
import type { LocalModel } from "../../sources/hub/materialize.js";
import { readInputs } from "../../sources/inputs/read-inputs.js";
import { Dependencies } from "../shared/dependencies.js";

/** A short --timeout is meant for a cell, not for reading weights from disk. */
const SHORTEST_HOST_TIMEOUT_SECONDS = 30;

export interface LoadedGroup {
  group: RunnerGroup;
  loaded: Reply<"load">;
}

export interface GroupChoice {
  role: GroupOptions["role"];
  ranks?: number;
  /** Compile everything anew, as a second opinion or a cold timing must. */
  cold?: boolean;
  weightless?: boolean;
}

/** One job's scratch folder, runners and artifacts. Closing it leaves nothing behind. */
export class Workspace {
  readonly artifacts: (Pick<Artifact, "kind" | "name"> & { path: string })[] = [];
  private readonly groups = new Set<RunnerGroup>();
  private folders = 0;
  private texts?: ReturnType<typeof readInputs>;

  private constructor(
    readonly machine: Machine,
    readonly job: Job<ModelSpec>,
    readonly model: LocalModel,
    readonly folder: string,
    readonly signal: AbortSignal,
    readonly dependencies: Dependencies,
  ) {}

  static async open(
    machine: Machine,
    job: Job<ModelSpec>,
    model: LocalModel,
    signal: AbortSignal,
  ): Promise<Workspace> {
    const { startedMs } = await machine.launcher.server();
    const dependencies = new Dependencies({ jobMs: Date.now(), serverMs: startedMs });
    const folder = machine.launcher.scratch.newFolder("job");
    return new Workspace(machine, job, model, folder, signal, dependencies);
  }

  get settings(): JobSettings {
    return this.job.settings;
  }

  get log(): string {
    return join(this.folder, "runner.log");
  }

  /** A case as a runner is told of it. */
  runnerCase(which: Case, folder: string, { attention = "default" } = this.settings): RunnerCase {
    return RunnerCase.parse({ ...which, folder, attention });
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

  /** New processes, which end with the workspace at the latest. */
  async launch({ cold, ...choice }: Omit<GroupChoice, "weightless">): Promise<RunnerGroup> {
    const options = { ...choice, log: this.log, reusePrograms: !cold && !this.settings.fresh };
    const group = await this.machine.launcher.launch(options, this.signal);
    this.groups.add(group);
    return group;
  }

  /** New processes with the model loaded. */
  async start({ weightless, ...choice }: GroupChoice): Promise<LoadedGroup> {
    const group = await this.launch(choice);
    try {
      const request = { ...(await this.loadRequest()), weightless };
      return { group, loaded: await group.request("load", request, this.onHost("load")) };
    } catch (error) {
      await this.retire(group);
      throw error;
    }
  }

  async retire(group: RunnerGroup): Promise<void> {
    const canAnswer = group.alive && !this.signal.aborted;
    const asking = canAnswer ? group.request("dependencies", {}, this.onHost("load")) : undefined;
    this.dependencies.add(asking && (await unlessFailed(asking)));
    await group.stop();
    this.groups.delete(group);
  }

  async using<T>(choice: GroupChoice, work: (started: LoadedGroup) => Promise<T>): Promise<T> {
    const started = await this.start(choice);
    try {
      return await work(started);
    } finally {
      await this.retire(started.group);
    }
  }

  /** For heavy work outside any runner, which must not overlap another job's timing either. */
  async apartFromTimings<T>(work: () => Promise<T>): Promise<T> {
    const holder = await this.machine.launcher.launch({ role: "host" }, this.signal);
    try {
      await holder.request("reserve", { alone: false }, this.onHost("compile"));
      return await work();
    } finally {
      await holder.stop();
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.groups].map((group) => group.stop()));
    await rm(this.folder, { recursive: true, force: true });
  }

  async loadRequest(): Promise<Requests["load"]> {
    const { kind, location, baseLocation, libraries } = this.model;
    const { allowRemoteCode, allowPickle, inputs } = this.settings;
    const { file, ...sizes } = inputs;
    const source = { kind, location, baseLocation, libraries, key: this.job.subject.key };
    this.texts ??= file && readInputs(file.path);
    const own = { inputsFile: file?.path, texts: await this.texts };
    const { source: named } = this.job.subject;
    const script = named.kind === "script" ? { module: named.module, builder: named.builder } : {};
    const library = named.kind === "arch" ? named.library : undefined;
    return { ...source, ...script, library, ...sizes, ...own, allowRemoteCode, allowPickle };
  }
}
