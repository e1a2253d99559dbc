import type { Command } from "commander";
import { UsageError } from "../../protocol/errors.js";
import { type RunOptions, RunRequest } from "../../sweep/options.js";
import type { CliContext } from "../context.js";
import { addRunOptions } from "../options.js";

type Flags = RunOptions & { dryRun?: boolean; resume?: string | true };

const FIXED_BY_THE_RUN = new Set([...Object.keys(RunRequest.shape), "list", "inputs", "dryRun"]);

function requireNoNewPlan(command: Command, models: readonly string[]): void {
  const typed = command.options.find((option) => {
    const name = option.attributeName();
    return FIXED_BY_THE_RUN.has(name) && command.getOptionValueSource(name) === "cli";
  });
  const extra = models[0] ?? typed?.long;
  if (extra !== undefined) {
    throw new UsageError(
      `--resume keeps the run's own models and settings, so leave out ${extra}.`,
    );
  }
}

export function register(program: Command, context: CliContext): void {
  const command = program
    .command("run")
    .description("validate models and publish both reports")
    .argument(
      "[model...]",
      "a Hub id, a folder, a .py file, arch:TYPE or op:NAME (default: suite smoke)",
    )
    .option("--resume [run]", "finish an interrupted run (default: the newest)");
  addRunOptions(command).action(async (models: string[], { dryRun, resume, ...flags }: Flags) => {
    if (resume !== undefined) requireNoNewPlan(command, models);
    const options = { ...flags, models };
    const { present, printSelection } = await import("../present.js");
    if (dryRun) return printSelection(options, context);

    const { resumeRun, startRun } = await import("../../sweep/start.js");
    await present(context, (hooks) =>
      resume === undefined
        ? startRun(options, hooks)
        : resumeRun(resume === true ? undefined : resume, options, hooks),
    );
  });
}
