import { existsSync } from "node:fs";
import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { orFailure, RunnerFailure, unlessFailed } from "../../machine/failure.js";
import type { Machine } from "../../machine/machine.js";
import type { Blame, CellResult } from "../../protocol/results.js";
import type { Reply, Rule } from "../../protocol/runner.js";
import { Ranks } from "../../protocol/vocabulary.js";
import { readIfPresent } from "../../toolchain/bootstrap/base.js";
import { outcomeOf } from "../shared/outcome.js";
import { commandFor, howToRun, keepFolder } from "../shared/reproducer.js";
import type { Workspace } from "../shared/workspace.js";
import { CellExecutor } from "./cell-executor.js";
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
  const { ranks, parallel } = cell;
  if (ranks && parallel) {
    const alone = new CellExecutor(workspace, executor.oracle.spread({}));
    const what = { module: "", sources: [...workspace.dependencies.modules], lower: false };
    const request = { ...alone.request(cell), rule, ...what, folder, spread: { ranks, parallel } };
    await executor.stop();
    await unlessFailed(alone.ask("reproduce", request, workspace.onHost("execute")));
    await alone.stop();
    if (!(await reproduces(workspace, folder))) await emptied(folder);
  } else if (cell.reason !== "cpu-fallback") {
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
    ...(existsSync(join(folder, "case.json")) ? howToRun(workspace, ranks) : []),
    "The whole model:",
    `    ${commandFor(workspace, cell, workspace.model.revision)}`,
  ]);
}

/** One call of the whole model may not show what its workload did. */
async function reproduces(
  { machine, settings, signal }: Workspace,
  folder: string,
): Promise<boolean> {
  if (!existsSync(join(folder, "repro.py"))) return false;
  const run = runReproducer(machine, folder, settings.timeoutSeconds, signal);
  return (await unlessFailed(run))?.passed === false;
}

async function emptied(folder: string): Promise<void> {
  await rm(folder, { recursive: true });
  await mkdir(folder);
}

/** An error on the device reproduces a failure as well as a wrong result does. */
export async function runReproducer(
  machine: Machine,
  folder: string,
  timeoutSeconds: number,
  signal: AbortSignal,
): Promise<Reply<"runReproducer">> {
  const options = { stage: "execute", timeoutSeconds } as const;
  const described = readIfPresent(join(folder, "case.json")) ?? "{}";
  const { ranks } = z.object({ ranks: Ranks.optional() }).parse(JSON.parse(described));
  const reply = await withKernelLibraries(
    machine,
    async (libraries) => {
      const group = await machine.launcher.launch({ role: "device", ranks }, signal);
      const asking = group.requestEach("runReproducer", () => ({ folder, libraries }), options);
      const worst = asking.then((all) => all.find(({ passed }) => !passed) ?? all[0]);
      return orFailure(worst.finally(() => group.stop()));
    },
    (reply) => [reply],
  );
  if (!(reply instanceof RunnerFailure)) return reply;
  if (outcomeOf(reply, "device").status !== "fail") throw reply;
  return { passed: false, message: reply.message };
}
