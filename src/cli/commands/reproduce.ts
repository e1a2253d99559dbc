import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Command } from "commander";
import { UsageError } from "../../protocol/errors.js";
import { DEFAULT_SETTINGS } from "../../protocol/job.js";
import type { CliContext } from "../context.js";
import { addMachineOptions, type MachineFlags, withMachine } from "../machine.js";

export function register(program: Command, context: CliContext): void {
  addMachineOptions(program.command("reproduce"))
    .description("run a reproducer's repro.py; exits with 1 while its failure is there")
    .argument("<folder>", "a reproducer from a coverage report")
    .action(async (folder: string, flags: MachineFlags) => {
      if (!existsSync(join(folder, "repro.py"))) {
        throw new UsageError(`${folder} is not a reproducer: it has no repro.py.`);
      }
      await withMachine(flags, context, async (machine) => {
        const { runReproducer } = await import("../../checks/model/reproducer.js");
        const { timeoutSeconds } = DEFAULT_SETTINGS;
        const { passed, message } = await runReproducer(
          machine,
          resolve(folder),
          timeoutSeconds,
          context.signal,
        );
        context.out(`${passed ? "Not reproduced" : "Reproduced"}: ${message}`);
        context.setExitCode(passed ? 0 : 1);
      });
    });
}
