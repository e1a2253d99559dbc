import type { Command } from "commander";
import { plural } from "../../lib/text.js";
import { UsageError } from "../../protocol/errors.js";
import type { CliContext } from "../context.js";
import { dataOption, keepDaysOption } from "../options.js";

export function register(program: Command, context: CliContext): void {
  program
    .command("prune")
    .description("remove the graphs, logs and reproducers of old runs; their results stay")
    .addOption(keepDaysOption())
    .addOption(dataOption())
    .action(async ({ data, keepDays }: { data: string; keepDays?: number }) => {
      if (keepDays === undefined) throw new UsageError("prune needs --keep-days.");
      const { reading } = await import("../../store/reading.js");
      const { prune } = await import("../../sweep/retention.js");
      const removed = await reading(data, (store) => {
        // Without a store, a mistyped --data could name somebody else's `artifacts` folder.
        store.resolveRun();
        return prune(store, keepDays);
      });
      context.out(`Pruned ${plural(removed, "artifact")}.`);
    });
}
