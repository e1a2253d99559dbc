import { type Command, Option } from "commander";
import { DEFAULT_SETTINGS } from "../protocol/job.js";
import { DEFAULT_PARALLELISM, MOST_RANKS, PARALLELISMS } from "../protocol/parallel.js";
import { ATTENTIONS, BACKENDS, MODES, PRECISIONS, TPU_TARGETS } from "../protocol/vocabulary.js";
import { DEFAULT_STEPS, DTYPES, WORKLOADS } from "../protocol/workloads.js";
import { ServeOptions } from "../sweep/config.js";
import { DEFAULT_DATA, DEFAULT_OUT, DEFAULT_WAIT_SECONDS, RunOptions } from "../sweep/options.js";
import { listOf, nonEmpty, numberOf, textOf } from "./values.js";

const { shape } = RunOptions;
const COUNT = "a whole number from 1 up";
const SECONDS = "a positive number of seconds";
const SIZE = "a size such as 4GB or 512MiB";

export function option(
  flags: string,
  description: string,
  parse: (text: string) => unknown = nonEmpty,
): Option {
  const made = new Option(flags, description);
  return made.required ? made.argParser(parse) : made;
}

export function repeatable(flags: string, description: string): Option {
  return new Option(flags, `${description}; repeatable`).argParser(
    (text, earlier: string[] = []) => [...earlier, nonEmpty(text)],
  );
}

export function dataOption(): Option {
  return option("--data <dir>", "the store and result caches").default(DEFAULT_DATA);
}

export function outOption(): Option {
  return option("--out <dir>", "where the reports go").default(DEFAULT_OUT);
}

export function backendOption(): Option {
  return new Option("--backend <name>", "auto takes a TPU when there is one")
    .choices(["auto", ...BACKENDS])
    .default("auto");
}

export function pythonOption(): Option {
  return option("--python <path>", "use this Python, with its own TorchTPU");
}

export function withOption(): Option {
  return repeatable(
    "--with <wheel-or-spec>",
    "add a package, or test another torch-tpu, torch or libtpu",
  );
}

export function keepDaysOption(): Option {
  const days = numberOf(ServeOptions.shape.keepDays, "a positive number of days");
  return option("--keep-days <n>", "remove the artifacts of runs older than this", days);
}

export function jobsOption(): Option {
  const description = "models at once (default: what cores and chips allow)";
  return option("--jobs <n>", description, numberOf(shape.jobs, COUNT));
}

export function ranksOption(description: string): Option {
  const count = numberOf(shape.ranks, `a whole number from 1 to ${MOST_RANKS}`);
  return option("--ranks <n>", description, count);
}

/** Checked later, by code whose message leaves out the password. */
export function redisOption(description: string): Option {
  return new Option("--redis <url>", description).env("TPUCHECK_REDIS_URL");
}

export function waitOption(): Option {
  const description = "give up after this long without Redis or a worker";
  return option("--wait <seconds>", description, numberOf(shape.wait, SECONDS)).default(
    DEFAULT_WAIT_SECONDS,
  );
}

export function knownFailuresOption(): Option {
  return option("--known-failures <file>", "expected failures (default: the built-in list)");
}

function selectionOptions(): Option[] {
  return [
    option("--suite <name>", "a built-in list, such as smoke, popular, architectures or operators"),
    option("--list <file>", "a file of models"),
    option("--top <n>", "the Hub's most downloaded models", numberOf(shape.top, COUNT)),
    option("--task <name>", "narrow --top to one task"),
    option("--library <name>", "narrow --top to one library"),
    option("--shard <i/n>", "take part i of n of the selection"),
    option("--dry-run", "print the selected models and stop"),
  ];
}

function cellOptions(): Option[] {
  const { timeoutSeconds, errorBudget } = DEFAULT_SETTINGS;
  return [
    backendOption(),
    option("--modes <list>", `${MODES.join(", ")} (default: all)`, listOf(MODES)),
    option("--precisions <list>", `${PRECISIONS.join(", ")} (default: all)`, listOf(PRECISIONS)),
    option("--workloads <list>", `${WORKLOADS.join(", ")} (default: forward)`, listOf(WORKLOADS)),
    option("--dtypes <list>", `${DTYPES.join(", ")} (default: float32)`, listOf(DTYPES)),
    option("--steps <n>", `of finetune (default: ${DEFAULT_STEPS})`, numberOf(shape.steps, COUNT)),
    ranksOption("processes that share each cell, with one device each (default: 1)"),
    option(
      "--parallel <list>",
      `${PARALLELISMS.join(", ")}, with --ranks (default: ${DEFAULT_PARALLELISM})`,
      listOf(PARALLELISMS),
    ),
    option(
      "--attention <kind>",
      "TorchTPU's own choice of kernel, or math (default: default)",
    ).choices(ATTENTIONS),
    option("--batch <n>", "rows in the generated inputs", numberOf(shape.batch, COUNT)),
    option(
      "--length <n>",
      "sequence length of the generated inputs",
      numberOf(shape.length, COUNT),
    ),
    option(
      "--seed <n>",
      "seed of the inputs (default: 0)",
      numberOf(shape.seed, "a whole number from 0 up"),
    ),
    option("--inputs <file>", "use these inputs instead of generated ones"),
    option(
      "--timeout <seconds>",
      `limit for one cell (default: ${timeoutSeconds})`,
      numberOf(shape.timeout, SECONDS),
    ),
    option(
      "--error-budget <error>",
      `relative error that you accept, for advice (default: ${errorBudget})`,
      numberOf(shape.errorBudget, "a positive number"),
    ),
    option("--fresh", "reuse no result or compiled program"),
    option("--rerun", "reuse no result, but keep references and compiled programs"),
  ];
}

function extraOptions(): Option[] {
  const targets = (text: string): string[] => (text === "none" ? [] : listOf(TPU_TARGETS)(text));
  return [
    option("--performance", "time the cells that pass (default for run)"),
    option("--no-performance", "coverage only (default for check)"),
    option("--profile", "keep a profiler trace of the timed steps"),
    option(
      "--tpu-targets <list>",
      `compile for ${TPU_TARGETS.join(", ")} or none (run: v6e; check: none)`,
      targets,
    ),
    option("--probes", "run the runtime probes (default for run)"),
    option("--no-probes", "leave them out (default for check)"),
  ];
}

function modelOptions(): Option[] {
  return [
    option("--allow-remote-code", "run code that comes with a model"),
    option("--allow-pickle", "load weights that come only as a pickle"),
    option(
      "--synthetic-fallback",
      "shrink a model that is too large or quantized, and seed its weights",
    ),
    option("--slice", "check a model that is too large on a part of its trained layers"),
    option(
      "--max-model-size <size>",
      "skip models with larger float32 weights",
      textOf(shape.maxModelSize, SIZE),
    ),
    option(
      "--hub-cache-size <size>",
      "disk budget for downloads",
      textOf(shape.hubCacheSize, SIZE),
    ),
  ];
}

function placeOptions(): Option[] {
  return [
    dataOption(),
    outOption(),
    knownFailuresOption(),
    pythonOption(),
    withOption(),
    jobsOption(),
    redisOption("send the work to workers, through this Redis"),
    waitOption(),
  ];
}

/** The flags that say how one model is loaded, fed and held to a budget. */
export function singleModelOptions(): Option[] {
  const wanted = ["attention", "batch", "length", "seed", "inputs", "timeout", "errorBudget"];
  return [
    ...cellOptions().filter((each) => wanted.includes(each.attributeName())),
    ...modelOptions(),
  ];
}

/** The flags that say how each trial of `bisect` is checked. */
export function trialOptions(): Option[] {
  const places = [dataOption(), knownFailuresOption(), pythonOption(), withOption()];
  return [...cellOptions(), ...modelOptions(), ...places];
}

/** The flags that `run` and `check` share. */
export function addRunOptions(command: Command): Command {
  const groups = {
    "Selection:": selectionOptions(),
    "Cells:": cellOptions(),
    "Beyond coverage:": extraOptions(),
    "Loading models:": modelOptions(),
    "Where:": placeOptions(),
  };
  for (const [heading, options] of Object.entries(groups)) {
    for (const each of options) command.addOption(each.helpGroup(heading));
  }
  return command;
}
