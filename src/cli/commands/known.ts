import type { Command } from "commander";
import { plural } from "../../lib/text.js";
import { UsageError } from "../../protocol/errors.js";
import type { CliContext } from "../context.js";
import { dataOption, knownFailuresOption } from "../options.js";

interface UpdateFlags {
  data: string;
  knownFailures?: string;
  reason?: string;
}

async function update(reference: string, flags: UpdateFlags, context: CliContext): Promise<void> {
  if (flags.reason?.trim() === "") throw new UsageError("--reason must not be empty.");
  const { reading } = await import("../../store/reading.js");
  const { BUILT_IN_KNOWN_FAILURES } = await import("../../expectations/known-failures.js");
  const { updateKnownFailuresFile } = await import("../../expectations/known-update.js");
  const file = flags.knownFailures ?? BUILT_IN_KNOWN_FAILURES;
  await reading(flags.data, (store) => {
    const { id, backend } = store.resolveRun(reference);
    const counts = updateKnownFailuresFile(file, store.selectedResults(id), backend, flags.reason);
    context.out(`${file}: listed ${plural(counts.added, "cell")}, took off ${counts.removed}.`);
  });
}

export function register(program: Command, context: CliContext): void {
  program
    .command("known")
    .description("maintain the list of known failures")
    .command("update")
    .description("list a stored run's failures as known, and take its passes off the list")
    .argument("[run]", "a run's id, or the start of one", "latest")
    .option("--reason <text>", "the reason for new entries (default: the blame or the message)")
    .addOption(knownFailuresOption())
    .addOption(dataOption())
    .action((reference: string, flags: UpdateFlags) => update(reference, flags, context));
}
