import type { Command } from "commander";
import type { Conditions } from "../../protocol/conditions.js";
import type { CliContext } from "../context.js";
import { addMachineOptions, type MachineFlags, withMachine } from "../machine.js";

function describe(conditions: Conditions): string[] {
  const { backend, deviceKind, harness, machine, packages, environment, canary } = conditions;
  const short = (sha256?: string): string => (sha256 ? ` (${sha256.slice(0, 12)})` : "");
  const rows = [
    ["tpucheck", harness.version + short(harness.sha256)],
    ["node", conditions.node],
    ["python", conditions.python],
    ...Object.entries(packages).map(([name, { version, sha256 }]) => [
      name,
      version + short(sha256),
    ]),
    ...Object.entries(environment),
    [
      "machine",
      `${machine.cpu}, ${machine.cores} cores, ${Math.round(machine.memoryBytes / 2 ** 30)} GiB`,
    ],
    ["backend", `${backend}: ${deviceKind}`],
  ];
  const functions = Object.entries(canary.functionErrors);
  return [
    ...rows.map(([name = "", value]) => `${name.padEnd(16)} ${value}`),
    "",
    "Canary: the relative error of one product on the device",
    ...canary.products.map(
      ({ precision, error, expected }) =>
        `  ${precision.padEnd(8)} ${error.toExponential(2)}, expected ${expected.toExponential(2)}`,
    ),
    `Functions: ${functions.map(([name, error]) => `${name} ${error.toExponential(0)}`).join(", ")}`,
    "",
    `The ${backend} backend works, and each precision takes effect.`,
  ];
}

export function register(program: Command, context: CliContext): void {
  addMachineOptions(program.command("doctor"))
    .description("show what is installed, and prove that the backend works")
    .option("--json", "print JSON")
    .action((flags: MachineFlags & { json?: boolean }) =>
      withMachine(flags, context, async ({ conditions }) => {
        context.out(
          flags.json ? JSON.stringify(conditions, null, 2) : describe(conditions).join("\n"),
        );
      }),
    );
}
