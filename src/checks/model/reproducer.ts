import { existsSync } from "node:fs";
import { readdir, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Blame, CellResult } from "../../protocol/results.js";
import type { Reply } from "../../protocol/runner.js";
import { Runner, RunnerFailure } from "../../machine/runner.js";
import { outcomeOf } from "../shared/outcome.js";
import type { CellExecutor } from "./cell-executor.js";
import type { Machine } from "../../machine/machine.js";
import { orFailure, unlessFailed, type Workspace } from "./workspace.js";

/** A folder to attach to a bug report: the op or module, its inputs, the versions and a command. */
export async function keepReproducer(
  device: CellExecutor,
  cell: CellResult,
  blame: Blame,
  limits: { factor: number; floor: number },
): Promise<void> {
  const { workspace } = device;
  const folder = await workspace.newFolder();
  if (cell.reason !== "cpu-fallback") {
    const what = {
      module: blame.module ?? "",
      sources: [...workspace.dependencies.modules],
      lower: cell.reason === "mismatch",
    };
    const request = { ...device.request(cell), ...limits, ...what, folder };
    await unlessFailed(device.ask("reproduce", request, workspace.onHost("execute")));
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

function quoted(word: string): string {
  return /^[\w./@:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

function readme(
  { job, model }: Workspace,
  cell: CellResult,
  blame: Blame,
  isolated: boolean,
): string {
  const { seed, batch, length, file } = job.settings.inputs;
  const pinned = job.model.source.kind === "hub" ? `@${model.revision?.split("+")[0]}` : "";
  const flags = {
    workloads: cell.workload,
    modes: cell.mode,
    precisions: cell.precision,
    seed,
    batch,
    length,
    inputs: file?.path,
  };
  const words = Object.entries(flags).flatMap(([name, value]) =>
    value === undefined ? [] : [`--${name}`, String(value)],
  );
  const alone = [
    "In this folder, on a TPU:",
    "    python repro.py",
    "Without one:",
    "    tpucheck reproduce .",
    "",
  ];
  return [
    `${job.model.id} fails with ${cell.reason} in ${blame.cell}.`,
    cell.message,
    blame.summary,
    "",
    ...(isolated ? alone : []),
    "The whole model:",
    `    tpucheck check ${[job.model.id + pinned, ...words].map(quoted).join(" ")}`,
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
  const server = await machine.launcher.server();
  const log = join(server.scratch, "reproducer.log");
  const runner = await Runner.start(server, { role: "device", log, reusePrograms: false }, signal);
  const reply = await orFailure(
    runner.request("runReproducer", { folder }, { stage: "execute", timeoutSeconds }),
  );
  await runner.stop();
  if (!(reply instanceof RunnerFailure)) return reply;
  if (outcomeOf(reply, "device").status !== "fail") throw reply;
  return { passed: false, message: reply.message };
}
