import { existsSync } from "node:fs";
import { readdir, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { commandLine } from "../../lib/shell.js";
import { orFailure, RunnerFailure, unlessFailed } from "../../machine/failure.js";
import type { Machine } from "../../machine/machine.js";
import { rerunCommand } from "../../protocol/rerun.js";
import type { Blame, CellResult } from "../../protocol/results.js";
import type { Reply, Rule } from "../../protocol/runner.js";
import { outcomeOf } from "../shared/outcome.js";
import type { CellExecutor } from "./cell-executor.js";
import { withKernelLibraries } from "./kernel-libraries.js";
import type { Workspace } from "./workspace.js";

/** A folder to attach to a bug report: the op or module, its inputs, the versions and a command. */
export async function keepReproducer(
  executor: CellExecutor,
  cell: CellResult,
  blame: Blame,
  rule: Rule,
): Promise<void> {
  const { workspace } = executor;
  const folder = await workspace.newFolder();
  if (cell.reason !== "cpu-fallback") {
    const what = {
      module: blame.module ?? "",
      sources: [...workspace.dependencies.modules],
      lower: cell.reason === "mismatch",
    };
    const request = { ...executor.request(cell), rule, ...what, folder };
    await unlessFailed(executor.ask("reproduce", request, workspace.onHost("execute")));
  }
  const { packages, python, backend, deviceKind, environment } = workspace.machine.conditions;
  const versions = { backend, deviceKind, python, packages, environment };
  await writeFile(join(folder, "versions.json"), `${JSON.stringify(versions, null, 2)}\n`);
  await writeFile(
    join(folder, "README.txt"),
    readme(workspace, cell, blame, existsSync(join(folder, "case.json"))),
  );
  for (const name of (await readdir(folder, { recursive: true })).sort()) {
    const path = join(folder, name);
    if ((await stat(path)).isFile())
      workspace.artifacts.push({ kind: "reproducer", name: `reproducer/${name}`, path });
  }
}

function readme(
  { job, model, machine }: Workspace,
  cell: CellResult,
  blame: Blame,
  isolated: boolean,
): string {
  const { conditions, flags } = machine;
  const run = { id: job.runId, settings: job.settings, conditions, invocation: flags };
  const alone = [
    "In this folder, on a TPU:",
    "    python repro.py",
    "Without one:",
    `    ${commandLine(["tpucheck", "reproduce", "."], flags)}`,
    "",
  ];
  return [
    `${job.subject.id} fails with ${cell.reason} in ${blame.cell}.`,
    cell.message,
    blame.summary,
    ...(blame.workaround ? [blame.workaround] : []),
    "",
    ...(isolated ? alone : []),
    "The whole model:",
    `    ${rerunCommand({ key: job.subject.key, revision: model.revision }, run, cell)}`,
    "",
  ].join("\n");
}

/** An error on the device reproduces a failure as well as a wrong result does. */
export async function runReproducer(
  machine: Machine,
  folder: string,
  timeoutSeconds: number,
  signal: AbortSignal,
): Promise<Reply<"runReproducer">> {
  const options = { stage: "execute", timeoutSeconds } as const;
  const reply = await withKernelLibraries(
    machine,
    async (libraries) => {
      const group = await machine.launcher.launch({ role: "device" }, signal);
      return orFailure(group.requestAndStop("runReproducer", { folder, libraries }, options));
    },
    (reply) => [reply],
  );
  if (!(reply instanceof RunnerFailure)) return reply;
  if (outcomeOf(reply, "device").status !== "fail") throw reply;
  return { passed: false, message: reply.message };
}
