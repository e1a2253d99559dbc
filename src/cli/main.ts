import { inspect } from "node:util";
import { CommanderError } from "commander";
import { oneLine } from "../lib/text.js";
import { EnvironmentError, UsageError } from "../protocol/errors.js";
import { PACKAGE_ROOT } from "../toolchain/paths.js";
import { type CliContext, EXIT, Interrupted, ProcessContext } from "./context.js";
import { createProgram } from "./program.js";

/** `npm start` moves to the checkout, but paths mean what they meant where they were typed. */
function returnToTypedFolder(): void {
  const { INIT_CWD, npm_lifecycle_event } = process.env;
  if (INIT_CWD && npm_lifecycle_event === "start" && process.cwd() === PACKAGE_ROOT) {
    process.chdir(INIT_CWD);
  }
}

function explain(error: unknown, { log }: CliContext): number {
  if (error instanceof CommanderError) {
    if (error.exitCode === 0) return EXIT.ok;
    const helped = error.code === "commander.help";
    // An unknown flag is quoted whole, and `--rediss=URL` may hold a password.
    const message = error.message.replace(/^error: /, "").replace(/\/\/\S*@/g, "//");
    if (!helped) log(`tpucheck: ${oneLine(message)}`);
    return EXIT.usage;
  }
  if (error instanceof UsageError) {
    log(`tpucheck: ${oneLine(error.message)}`);
    return EXIT.usage;
  }
  const explained =
    error instanceof EnvironmentError ||
    error instanceof Interrupted ||
    (error instanceof Error && (error.name === "SetupError" || "syscall" in error));
  log(`tpucheck: ${explained ? error.message : inspect(error)}`);
  return EXIT.unjudged;
}

export async function main(argv: string[]): Promise<number> {
  const context = new ProcessContext();
  // A reader that leaves early, as `head` does, must not change the exit code.
  for (const stream of [process.stdout, process.stderr]) {
    stream.on("error", (error: NodeJS.ErrnoException) => {
      if (error.code !== "EPIPE") process.exit(EXIT.unjudged);
    });
  }
  // Node's own exit code for a crash is 1, which here says that a model failed.
  process.on("uncaughtException", (error) => {
    explain(error, context);
    process.exit(EXIT.unjudged);
  });
  try {
    returnToTypedFolder();
    await createProgram(context).parseAsync(argv, { from: "user" });
    return context.exitCode;
  } catch (error) {
    return explain(error, context);
  }
}
