import type { Command } from "commander";
import type { Advice } from "../../checks/model/advise.js";
import { isModel } from "../../protocol/checks.js";
import { UsageError } from "../../protocol/errors.js";
import { parseOptions, RunOptions } from "../../sweep/options.js";
import type { CliContext } from "../context.js";
import { addMachineOptions, type MachineFlags, withMachine } from "../machine.js";
import { singleModelOptions } from "../options.js";

const shown = (error: number): string => error.toExponential(1);

function mixCode(modules: string[], level: string): string[] {
  return [
    'torch.set_float32_matmul_precision("medium")',
    "",
    "def raise_precision(module):",
    "    forward = module.forward",
    "    def scoped(*args, **kwargs):",
    `        with torch.tpu.precision(torch.tpu.Precision.${level.toUpperCase()}):`,
    "            return forward(*args, **kwargs)",
    "    module.forward = scoped",
    "",
    "for name in [",
    ...modules.map((name) => `    ${JSON.stringify(name)},`),
    "]:",
    "    raise_precision(model.get_submodule(name))",
  ];
}

function describe(
  { levels, functionError, problems, precision, mix }: Advice,
  budget: number,
): string[] {
  const measured = [
    ...levels.map((level) => `${level.precision.padEnd(8)} ${shown(level.error)}`),
    ...(functionError
      ? [`These allow ${shown(functionError)} for a TPU's own exp, log and tanh.`]
      : []),
    ...problems,
    "",
  ];
  if (!precision) return [...measured, `No precision meets the budget of ${shown(budget)}.`];
  if (!mix) {
    const code = `torch.set_float32_matmul_precision("${precision}")`;
    return [
      ...measured,
      `The whole model needs ${precision} for the budget of ${shown(budget)}:`,
      "",
      code,
    ];
  }
  return [
    ...measured,
    `With ${mix.products} of ${mix.allProducts} products at ${precision} and the rest at medium, the device's error is ${shown(mix.error)}, within the budget of ${shown(budget)}.`,
    "Each precision scope breaks a torch.compile graph.",
    "",
    ...mixCode(mix.modules, precision),
  ];
}

export function register(program: Command, context: CliContext): void {
  const command = addMachineOptions(program.command("advise"))
    .description("find the few modules that need more than medium precision")
    .argument("<model>", "a Hub id, a folder, arch:TYPE or a .py file")
    .option("--json", "print JSON");
  for (const option of singleModelOptions()) command.addOption(option);
  command.action(
    async (
      name: string,
      { json, config: _, ...flags }: MachineFlags & { json?: boolean; config?: string },
    ) => {
      const { settingsOf } = await import("../../sweep/plan.js");
      const { selectModels } = await import("../../sources/select/select.js");
      const { advise } = await import("../../checks/model/advise.js");
      const planned = await settingsOf(parseOptions(RunOptions, flags, "The options"));
      const relaxed = flags.python !== undefined || flags.with !== undefined;
      const [model] = (
        await selectModels(
          { models: [name], dataDir: flags.data, anyArchitecture: relaxed },
          context.log,
        )
      ).models;
      if (!model || !isModel(model)) throw new UsageError(`${name} selects no model.`);
      await withMachine(flags, context, async (machine) => {
        const settings = { ...planned, backend: machine.conditions.backend };
        const advice = await advise(
          machine,
          { version: 1, runId: "advise", subject: model, settings },
          context.signal,
        );
        context.out(
          json
            ? JSON.stringify(advice, null, 2)
            : describe(advice, settings.errorBudget).join("\n"),
        );
        context.setExitCode(advice.precision ? 0 : 1);
      });
    },
  );
}
