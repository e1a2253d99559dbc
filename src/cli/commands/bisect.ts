import type { Command } from "commander";
import { oneLine } from "../../lib/text.js";
import type { Bisection } from "../../sweep/bisect.js";
import type { CheckOptions } from "../../sweep/options.js";
import { type CliContext, EXIT } from "../context.js";
import { trialOptions } from "../options.js";

function describe({ lastGood, firstBad, passedOver }: Bisection): string[] {
  if (!lastGood && !firstBad) return ["No build could be judged."];
  return [
    lastGood ? `Last good: ${lastGood}` : "No build that was judged is good.",
    ...passedOver.map((build) => `Passed over, and may be bad: ${build}`),
    firstBad ? `First bad: ${firstBad}` : "No build that was judged is bad.",
  ].map((line) => oneLine(line));
}

export function register(program: Command, context: CliContext): void {
  const command = program
    .command("bisect")
    .description("find the first of several TorchTPU builds on which a model or operator fails")
    .argument("<model>", "as for check")
    .argument("<build...>", "wheels, requirements or Pythons, oldest first")
    .option("--json", "print JSON");
  for (const option of trialOptions()) command.addOption(option);
  command.action(
    async (model: string, builds: string[], { json, ...flags }: CheckOptions & { json?: true }) => {
      const { bisect } = await import("../../sweep/bisect.js");
      const hooks = { log: context.log, signal: context.signal };
      const found = await bisect(builds, { ...flags, models: [model] }, hooks);
      context.out(json ? JSON.stringify(found, null, 2) : describe(found).join("\n"));
      if (!found.lastGood && !found.firstBad) context.setExitCode(EXIT.unjudged);
    },
  );
}
