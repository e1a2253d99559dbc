import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Command } from "commander";
import { CONFIG_FILE, loadConfig } from "../sweep/config.js";
import { PACKAGE_ROOT } from "../toolchain/paths.js";
import * as advise from "./commands/advise.js";
import * as bisect from "./commands/bisect.js";
import * as check from "./commands/check.js";
import * as diff from "./commands/diff.js";
import * as doctor from "./commands/doctor.js";
import * as exec from "./commands/exec.js";
import * as known from "./commands/known.js";
import * as merge from "./commands/merge.js";
import * as prune from "./commands/prune.js";
import * as report from "./commands/report.js";
import * as reproduce from "./commands/reproduce.js";
import * as run from "./commands/run.js";
import * as runs from "./commands/runs.js";
import * as serve from "./commands/serve.js";
import * as worker from "./commands/worker.js";
import type { CliContext } from "./context.js";
import { option } from "./options.js";

const COMMANDS = [
  run,
  check,
  exec,
  doctor,
  advise,
  reproduce,
  diff,
  bisect,
  report,
  runs,
  merge,
  known,
  worker,
  serve,
  prune,
];

/** Variables that may hold a secret. Read once, so that no child process inherits them. */
const SECRETS = ["TPUCHECK_REDIS_URL"];

function leaves(command: Command): Command[] {
  return command.commands.length === 0 ? [command] : command.commands.flatMap(leaves);
}

/** A flag beats its variable, which beats the config file. */
function applyConfig(command: Command): void {
  const config = loadConfig(command.getOptionValue("config"));
  const flags = new Set(command.options.map((each) => each.attributeName()));
  for (const [key, value] of Object.entries(config)) {
    const source = command.getOptionValueSource(key) ?? "default";
    if (flags.has(key) && source === "default")
      command.setOptionValueWithSource(key, value, "config");
  }
}

export function createProgram(context: CliContext): Command {
  const { version, description } = JSON.parse(
    readFileSync(join(PACKAGE_ROOT, "package.json"), "utf8"),
  ) as { version: string; description: string };
  const program = new Command("tpucheck")
    .description(description)
    .version(version)
    .exitOverride()
    // `main` prints every error, as one line.
    .configureOutput({ outputError: () => {} })
    .hook("preAction", (_, command) => {
      applyConfig(command);
      for (const name of SECRETS) delete process.env[name];
    });
  for (const { register } of COMMANDS) register(program, context);
  for (const command of leaves(program)) {
    command.addOption(option("--config <file>", `defaults for flags (default: ${CONFIG_FILE})`));
  }
  return program;
}
