import { readdir, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { commandLine } from "../../lib/shell.js";
import { rerunCommand } from "../../protocol/rerun.js";
import type { CellKey } from "../../protocol/vocabulary.js";
import type { Workspace } from "./workspace.js";

export const REPRODUCER = "reproducer";

export function howToRun({ machine }: Workspace, ranks?: number): string[] {
  return [
    "In this folder, on a TPU:",
    `    ${ranks ? `tpucheck exec --ranks ${ranks} -- ` : ""}python repro.py`,
    "Without one:",
    `    ${commandLine(["tpucheck", "reproduce", "."], machine.flags)}`,
    "",
  ];
}

export function commandFor({ job, machine }: Workspace, cell: CellKey, revision?: string): string {
  const { conditions, flags } = machine;
  const run = { id: job.runId, settings: job.settings, conditions, invocation: flags };
  return rerunCommand({ key: job.subject.key, revision }, run, cell);
}

/** Adds the versions and a README to a folder, and makes it the job's reproducer. */
export async function keepFolder(
  workspace: Workspace,
  folder: string,
  readme: readonly (string | undefined)[],
): Promise<void> {
  const { packages, python, backend, deviceKind, environment } = workspace.machine.conditions;
  const versions = { backend, deviceKind, python, packages, environment };
  await writeFile(join(folder, "versions.json"), `${JSON.stringify(versions, null, 2)}\n`);
  await writeFile(join(folder, "README.txt"), `${readme.join("\n")}\n`);
  for (const name of (await readdir(folder, { recursive: true })).sort()) {
    const path = join(folder, name);
    if ((await stat(path)).isFile())
      workspace.artifacts.push({ kind: "reproducer", name: `${REPRODUCER}/${name}`, path });
  }
}
