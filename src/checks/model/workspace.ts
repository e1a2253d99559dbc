import type { Machine } from "../../machine/machine.js";
import type { RunnerGroup } from "../../machine/runner-group.js";
import type { Job, ModelSpec } from "../../protocol/job.js";
import { type Reply, type Requests, RunnerCase } from "../../protocol/runner.js";
import type { Case } from "../../protocol/workloads.js";
import type { LocalModel } from "../../sources/hub/materialize.js";
import { readInputs } from "../../sources/inputs/read-inputs.js";
import { type LaunchChoice, Workspace } from "../shared/workspace.js";

export interface LoadedGroup {
  group: RunnerGroup;
  loaded: Reply<"load">;
}

export interface GroupChoice extends LaunchChoice {
  weightless?: boolean;
}

/** A workspace whose runners load a model. */
export class ModelWorkspace extends Workspace<ModelSpec> {
  /** The whole, or a slice of it. */
  model: LocalModel;
  private texts?: ReturnType<typeof readInputs>;

  constructor(
    machine: Machine,
    job: Job<ModelSpec>,
    private readonly whole: LocalModel,
    signal: AbortSignal,
  ) {
    super(machine, job, signal);
    this.model = whole;
  }

  /** A case as a runner is told of it. */
  runnerCase(which: Case, folder: string, { attention = "default" } = this.settings): RunnerCase {
    return RunnerCase.parse({ ...which, folder, attention });
  }

  /** New processes with the model loaded. */
  async start({ weightless, ...choice }: GroupChoice): Promise<LoadedGroup> {
    const group = await this.launch(choice);
    try {
      const request = { ...(await this.loadRequest(weightless)), weightless };
      return { group, loaded: await group.request("load", request, this.onHost("load")) };
    } catch (error) {
      await this.retire(group);
      throw error;
    }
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

  async loadRequest(whole = false): Promise<Requests["load"]> {
    const { kind, location, baseLocation, libraries } = whole ? this.whole : this.model;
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
