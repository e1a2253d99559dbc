import { existsSync } from "node:fs";
import { join } from "node:path";
import { orFailure, RunnerFailure, unlessFailed } from "../../machine/failure.js";
import type { Machine } from "../../machine/machine.js";
import type { Blame, CellResult } from "../../protocol/results.js";
import type { Reply, Rule } from "../../protocol/runner.js";
import { outcomeOf } from "../shared/outcome.js";
import { commandFor, howToRun, keepFolder } from "../shared/reproducer.js";
import type { CellExecutor } from "./cell-executor.js";
import { withKernelLibraries } from "./kernel-libraries.js";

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
  await keepFolder(workspace, folder, [
    `${workspace.job.subject.id} fails with ${cell.reason} in ${blame.cell}.`,
    cell.message,
    blame.summary,
    ...(blame.workaround ? [blame.workaround] : []),
    "",
    ...(existsSync(join(folder, "case.json")) ? howToRun(workspace) : []),
    "The whole model:",
    `    ${commandFor(workspace, cell, workspace.model.revision)}`,
  ]);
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
