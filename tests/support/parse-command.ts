import { createProgram } from "../../src/cli/program.js";

/** Parses a command line as the CLI would, without running it. Gives the command's name. */
export async function parseCommand(args: string[]) {
  const parsed = new Error("parsed");
  let name: string | undefined;
  const program = createProgram({}).hook("preSubcommand", (_, command) => {
    name = command.name();
  });
  for (const command of program.commands) command.hook("preAction", () => Promise.reject(parsed));
  // The config file that a command names belongs to another machine.
  const local = args.filter((arg, index) => arg !== "--config" && args[index - 1] !== "--config");
  await program.parseAsync(local, { from: "user" }).catch((error) => {
    if (error !== parsed) throw new Error(`tpucheck ${args.join(" ")}: ${error.message}`);
  });
  return name;
}
