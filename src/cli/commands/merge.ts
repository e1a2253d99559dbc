import type { Command } from "commander";
import { requireWritableFolder } from "../../sweep/folders.js";
import type { CliContext } from "../context.js";
import { dataOption, outOption } from "../options.js";

export function register(program: Command, context: CliContext): void {
  program
    .command("merge")
    .description("join the shards of a sweep into one run, and publish it")
    .argument("<store...>", "the --data folder of each shard; its newest run is taken")
    .addOption(dataOption())
    .addOption(outOption())
    .action(async (sources: string[], flags: { data: string; out: string }) => {
      const dataDir = requireWritableFolder("--data", flags.data);
      const outDir = requireWritableFolder("--out", flags.out);
      const { mergeRuns } = await import("../../sweep/merge.js");
      const { publishReports } = await import("../../publish/publish.js");
      const { reading } = await import("../../store/reading.js");
      const { printOutcome } = await import("../present.js");

      const run = await mergeRuns(sources, dataDir, context.log);
      const reports = await reading(dataDir, (store) => publishReports(store, run.id, outDir));
      await printOutcome({ run, reports, dataDir }, context);
    });
}
