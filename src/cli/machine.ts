// For commands that use this machine's backend directly, with no queue and no run.
import type { Command } from "commander";
import type { Machine } from "../machine/machine.js";
import { EnvironmentError, ModelProblem } from "../protocol/errors.js";
import type { Backend } from "../protocol/vocabulary.js";
import type { CliContext } from "./context.js";
import { backendOption, dataOption, pythonOption, withOption } from "./options.js";

export interface MachineFlags {
  backend: Backend | "auto";
  data: string;
  python?: string;
  with?: string[];
}

export function addMachineOptions(command: Command): Command {
  for (const option of [backendOption(), dataOption(), pythonOption(), withOption()])
    command.addOption(option);
  return command;
}

export async function withMachine(
  flags: MachineFlags,
  { log }: CliContext,
  work: (machine: Machine) => Promise<void>,
): Promise<void> {
  const { openMachine } = await import("../machine/machine.js");
  const { RunnerFailure } = await import("../machine/failure.js");
  const { backend, data: dataDir, python } = flags;
  const machine = await openMachine({ backend, dataDir, python, with: flags.with, log });
  try {
    await work(machine);
  } catch (error) {
    const unjudged = error instanceof RunnerFailure || error instanceof ModelProblem;
    throw unjudged ? new EnvironmentError(error.message, { cause: error }) : error;
  } finally {
    await machine.launcher.close();
  }
}
