import type { Command } from "commander";
import type { CheckOptions } from "../../sweep/options.js";
import type { CliContext } from "../context.js";
import { addRunOptions, option } from "../options.js";

type Flags = CheckOptions & { dryRun?: boolean; watch?: boolean };

export function register(program: Command, context: CliContext): void {
  const command = program
    .command("check")
    .description("validate models as a gate for CI, with the verdict in the exit code")
    .argument("[model...]", "a Hub id, a folder, a .py file, arch:TYPE or op:NAME")
    .addOption(option("--baseline <run-or-json>", "fail only on what got worse since this run"))
    .option("--gate-performance", "also fail when slower than the baseline")
    .option("--gate-compile", "also fail when a model does not compile for, or fit, a TPU target")
    .option("--gate-probes", "also fail when a runtime probe does")
    .option("--watch", "keep the runtime warm, and check again when the model's files change");
  addRunOptions(command).action(async (models: string[], { dryRun, watch, ...flags }: Flags) => {
    const options = { ...flags, models };
    const { withCheckDefaults } = await import("../../sweep/check.js");
    const { printSelection } = await import("../present.js");
    if (dryRun) return printSelection(withCheckDefaults(options), context);

    const { checkOnce, checkOnChanges } = await import("../checking.js");
    await (watch ? checkOnChanges : checkOnce)(options, context);
  });
}
