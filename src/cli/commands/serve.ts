import type { Command } from "commander";
import { oneLine } from "../../lib/text.js";
import type { ServeSettings } from "../../server/serve.js";
import { loadConfig, ServeOptions } from "../../sweep/config.js";
import type { CliContext } from "../context.js";
import {
  dataOption,
  keepDaysOption,
  knownFailuresOption,
  option,
  redisOption,
  repeatable,
  waitOption,
} from "../options.js";
import { numberOf } from "../values.js";

type Flags = Omit<ServeSettings, "token" | "schedules"> & { config?: string };

/** Nobody is waiting at a terminal, and preempted machines take a while to return. */
const WAIT_SECONDS = 3600;

export function register(program: Command, context: CliContext): void {
  const port = numberOf(ServeOptions.shape.port, "a port number");
  program
    .command("serve")
    .description("serve the reports, a live view and the JSON API, and run the schedules")
    .addOption(option("--host <address>", "the address to listen on").default("127.0.0.1"))
    .addOption(option("--port <n>", "the port; 0 takes a free one", port).default(8080))
    .addOption(repeatable("--allow-host <name>", "a DNS name by which the service is reached"))
    .addOption(redisOption("coordinate runs through this Redis"))
    .addOption(waitOption().default(WAIT_SECONDS))
    .addOption(dataOption())
    .addOption(knownFailuresOption())
    .addOption(keepDaysOption())
    .action(async (flags: Flags) => {
      const { serve } = await import("../../server/serve.js");
      const { schedules = [] } = loadConfig(flags.config);
      const settings = { ...flags, schedules, token: process.env.TPUCHECK_TOKEN };
      await serve(settings, (line) => context.log(oneLine(line)), context.signal);
    });
}
