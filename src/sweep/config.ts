import { existsSync, readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { z } from "zod";
import { parseEditedJson } from "../lib/json-file.js";
import { messageOf, UsageError } from "../protocol/errors.js";
import { CheckOptions, parseOptions, RunRequest } from "./options.js";

export const CONFIG_FILE = "tpucheck.config.json";

export const Schedule = z.strictObject({
  name: z.string().regex(/^[\w-]{1,64}$/, "expected letters, digits, - and _"),
  cron: z.string().trim().min(1),
  timezone: z.string().min(1).default("UTC"),
  run: RunRequest.extend({ list: CheckOptions.shape.list }).default({}),
});
export type Schedule = z.infer<typeof Schedule>;

export const ServeOptions = z.object({
  host: z.string().min(1),
  port: z.int().min(0).max(65535),
  allowHost: z.array(z.string().min(1)),
  keepDays: z.number().positive().max(36500),
});

/** Defaults for flags. The selection stays on the command line, where it is seen. */
export const Config = CheckOptions.omit({
  models: true,
  suite: true,
  list: true,
  top: true,
  task: true,
  library: true,
  shard: true,
}).extend({
  ...ServeOptions.partial().shape,
  schedules: z
    .array(Schedule)
    .refine((all) => new Set(all.map(({ name }) => name)).size === all.length, "names must differ")
    .optional(),
});
export type Config = z.infer<typeof Config>;

function readJson(file: string): unknown {
  try {
    return parseEditedJson(readFileSync(file));
  } catch (cause) {
    throw new UsageError(`Cannot read the config file ${file}: ${messageOf(cause)}`, { cause });
  }
}

/** Paths in the file are relative to the file. */
function anchored(config: Config, folder: string): Config {
  const paths = { ...config };
  for (const key of ["data", "out", "inputs", "knownFailures"] as const) {
    if (config[key]) paths[key] = resolve(folder, config[key]);
  }
  for (const { run } of paths.schedules ?? []) run.list &&= resolve(folder, run.list);
  // These also take a command's name, a run's id or a requirement.
  const ifPath = (text: string): string =>
    /^\.\.?\//.test(text) || existsSync(resolve(folder, text)) ? resolve(folder, text) : text;
  if (config.python) paths.python = ifPath(config.python);
  if (config.baseline) paths.baseline = ifPath(config.baseline);
  if (config.with) paths.with = config.with.map(ifPath);
  return paths;
}

/** Without `file`, reads tpucheck.config.json in the current folder if it is there. */
export function loadConfig(file?: string): Config {
  if (file === undefined && !existsSync(CONFIG_FILE)) return {};
  const path = file ?? CONFIG_FILE;
  return anchored(parseOptions(Config, readJson(path), path), dirname(path));
}
