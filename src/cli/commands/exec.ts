import { constants } from "node:os";
import { type Command, Option } from "commander";
import type { ExecOptions } from "../../exec/exec.js";
import { UsageError } from "../../protocol/errors.js";
import { isOnlySlow } from "../../protocol/porting.js";
import { MODES, PRECISIONS } from "../../protocol/vocabulary.js";
import { type CliContext, EXIT } from "../context.js";
import { addMachineOptions, type MachineFlags } from "../machine.js";
import { option, ranksOption } from "../options.js";

type Flags = MachineFlags &
  Pick<ExecOptions, "mode" | "precision" | "ranks"> & { porting?: boolean; summary: boolean };

/** A shell stops its loop only if we die of these too. Others would dump our core, or be ignored. */
const REPEATED_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"];

export function register(program: Command, context: CliContext): void {
  const modes = MODES.filter((mode) => mode !== "export");
  addMachineOptions(program.command("exec"))
    .description("run your own command with a working tpu device")
    .usage("[options] -- <command...>")
    .argument("<command...>", "for example: python train.py")
    .addOption(new Option("--precision <level>", "default: TorchTPU's own").choices(PRECISIONS))
    .addOption(new Option("--mode <mode>", "default: TorchTPU's own").choices(modes))
    .addOption(ranksOption("run it this many times side by side, as torchrun does"))
    .addOption(option("--porting", "go on past CUDA and missing operators, to list them all"))
    .addOption(option("--no-summary", "watch no operator, and print no summary"))
    .action(async (argv: string[], flags: Flags) => {
      if (flags.porting && !flags.summary)
        throw new UsageError("--porting lists its findings in the summary; drop --no-summary.");
      const { exec } = await import("../../exec/exec.js");
      const { describeSummary } = await import("../../exec/summary.js");
      const watch = flags.porting ? "port" : flags.summary ? "summary" : undefined;
      const options = { ...flags, watch, dataDir: flags.data, log: context.log } as const;
      const { code, signal, summary, discord } = await exec(argv, options);

      const isUnported = summary.missingOperators.length > 0 || !summary.porting.every(isOnlySlow);
      const early = code !== 0 && isUnported;
      const lines = [
        ...(watch ? describeSummary(summary) : []),
        ...(discord ? [discord] : []),
        ...summary.troubleOfOurs.map((trouble) => `Not your code's fault: ${trouble}`),
        ...(early && watch === "summary"
          ? ["--porting goes on past these, to list the rest."]
          : []),
        ...(code !== 0 && watch === "port"
          ? ["The command failed, so later lines were only read."]
          : []),
      ];
      if (lines.length > 0) context.log(["tpucheck:", ...lines].join("\n  "));
      if (signal && REPEATED_SIGNALS.includes(signal)) process.kill(process.pid, signal);
      // It ran to its end only with our help.
      if (code === 0 && flags.porting && isUnported) context.setExitCode(EXIT.unjudged);
      else context.setExitCode(code ?? 128 + constants.signals[signal ?? "SIGKILL"]);
    });
}
