import type { Command } from "commander";
import type { CliContext } from "../context.js";
import { dataOption } from "../options.js";

interface DiffFlags {
  data: string;
  json?: boolean;
  gatePerformance?: boolean;
}

export function register(program: Command, context: CliContext): void {
  program
    .command("diff")
    .description("compare two runs; exit 1 on a failure that the earlier one lacks")
    .argument("<before>", "a stored run, a coverage.json, or a report's folder")
    .argument("<after>", "the same, for example `latest`")
    .option("--gate-performance", "also exit 1 on a performance regression")
    .option("--json", "print the whole comparison as JSON")
    .addOption(dataOption())
    .action(async (before: string, after: string, flags: DiffFlags) => {
      const { reading } = await import("../../store/reading.js");
      const { diffRuns } = await import("../../compare/diff.js");
      await reading(flags.data, async (store) => {
        const { lines, ...diff } = await diffRuns(store, { before, after }, flags);
        context.out(flags.json ? JSON.stringify(diff) : lines.join("\n"));
        context.setExitCode(diff.exitCode);
      });
    });
}
