import { join } from "node:path";
import { z } from "zod";
import { runtimeVariables } from "../../machine/environment.js";
import type { Machine } from "../../machine/machine.js";
import type { Job } from "../../protocol/job.js";
import { Artifact } from "../../protocol/results.js";
import type { LocalArtifact } from "./artifacts.js";
import { isIntact, Seal } from "./dependencies.js";
import type { Workspace } from "./workspace.js";

export interface Work<Findings> {
  findings: Findings;
  artifacts: LocalArtifact[];
}

const Files = z.object({
  artifacts: z.array(Artifact.pick({ kind: true, name: true })),
  seal: Seal,
});

/** One job's whole result, reused only while nothing that could change it has changed. */
export class ResultCache<Findings> {
  private readonly key: unknown;

  /** `identity`: what tells the subject from others of its name. */
  constructor(
    private readonly machine: Machine,
    private readonly job: Job,
    identity: unknown,
    private readonly schema: z.ZodType<Findings>,
  ) {
    // All else counts, so that a setting added later cannot be forgotten.
    const { performance, profile, fresh, reuseResults, errorBudget, ...deciding } = job.settings;
    this.key = [
      [machine.conditions, machine.toolchain.installationStamp, runtimeVariables()],
      [job.subject.key, identity],
      { ...deciding, hubCacheBytes: undefined },
    ];
  }

  /** `read`: the files and folders on which it depends. */
  async recall(): Promise<(Work<Findings> & { read: string[] }) | undefined> {
    const { fresh, reuseResults } = this.job.settings;
    if (fresh || !reuseResults) return undefined;
    const entry = Files.extend({ findings: this.schema });
    const known = await this.machine.cache.get("results", this.key, entry);
    if (!known || !(await isIntact(known.value.seal))) return undefined;
    const artifacts = known.value.artifacts.map((artifact, index) => ({
      ...artifact,
      path: join(known.folder, String(index)),
    }));
    const { findings, seal } = known.value;
    return { findings, artifacts, read: [...seal.files, ...seal.folders] };
  }

  async keep(findings: Findings, workspace: Workspace): Promise<void> {
    const seal = await workspace.dependencies.seal();
    if (!seal) return;
    const files = workspace.artifacts.filter(({ kind }) => kind !== "profile");
    const artifacts = files.map(({ kind, name }) => ({ kind, name }));
    const sources = Object.fromEntries(files.map(({ path }, index) => [String(index), path]));
    await this.machine.cache.put("results", this.key, { findings, artifacts, seal }, sources);
  }
}
