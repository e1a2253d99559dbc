import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { unlessFailed } from "../../machine/failure.js";
import type { Machine } from "../../machine/machine.js";
import type { RequestOptions } from "../../machine/runner.js";
import type { GroupOptions, RunnerGroup } from "../../machine/runner-group.js";
import type { Job, JobSettings, Subject } from "../../protocol/job.js";
import type { Stage } from "../../protocol/vocabulary.js";
import type { LocalArtifact } from "./artifacts.js";
import { Dependencies } from "./dependencies.js";

/** A short --timeout is meant for a cell, not for reading weights from disk. */
const SHORTEST_HOST_TIMEOUT_SECONDS = 30;

export const RUNNER_BYTES = 1.5 * 1024 ** 3;

export interface LaunchChoice extends Pick<GroupOptions, "role" | "ranks"> {
  /** Compile everything anew, as a second opinion or a cold timing must. */
  cold?: boolean;
}

/** One job's scratch folder, runners and artifacts. Closing it leaves nothing behind. */
export class Workspace<Of extends Subject = Subject> {
  readonly artifacts: LocalArtifact[] = [];
  readonly folder: string;
  readonly dependencies = new Dependencies();
  private readonly groups = new Set<RunnerGroup>();
  private folders = 0;

  constructor(
    readonly machine: Machine,
    readonly job: Job<Of>,
    readonly signal: AbortSignal,
  ) {
    this.folder = machine.launcher.scratch.newFolder("job");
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

  /** New processes, which end with the workspace at the latest. */
  async launch({ cold, ...choice }: LaunchChoice): Promise<RunnerGroup> {
    const options = { ...choice, log: this.log, reusePrograms: !cold && !this.settings.fresh };
    this.dependencies.inheritFrom(await this.machine.launcher.server());
    const group = await this.machine.launcher.launch(options, this.signal);
    this.groups.add(group);
    return group;
  }

  async retire(group: RunnerGroup): Promise<void> {
    const canAnswer = group.alive && !this.signal.aborted;
    const asking = canAnswer ? group.request("dependencies", {}, this.onHost("load")) : undefined;
    this.dependencies.add(asking && (await unlessFailed(asking)));
    await group.stop();
    this.groups.delete(group);
  }

  async close(): Promise<void> {
    await Promise.all([...this.groups].map((group) => group.stop()));
    await rm(this.folder, { recursive: true, force: true });
  }
}
