import { existsSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { withoutCredentials } from "../lib/text.js";
import { EnvironmentError, UsageError } from "../protocol/errors.js";
import { checkModels, withCheckDefaults } from "./check.js";
import type { CheckOptions } from "./options.js";
import { planRun } from "./plan.js";
import { requireUsable, type SweepHooks } from "./start.js";

export interface Trial {
  build: string;
  /** `passed-over`: it did not install, or could not be judged. */
  verdict: "good" | "bad" | "passed-over";
  message: string;
  run?: string;
}

export interface Bisection {
  lastGood: string | null;
  firstBad: string | null;
  /** The builds between those two. Any of them may be the first bad one. */
  passedOver: string[];
  trials: Trial[];
}

type Try = (build: string) => Promise<Omit<Trial, "build">>;

/** Takes the builds to be good up to some point, and bad from there on. Either part may be empty. */
export async function searchBuilds(builds: readonly string[], attempt: Try): Promise<Bisection> {
  const names = builds.map(withoutCredentials);
  const trials: Trial[] = [];
  let [good, bad] = [-1, builds.length];
  let open = [...builds.keys()];
  while (open.length > 0) {
    const middle = open[open.length >> 1] as number;
    const trial = { build: names[middle] as string, ...(await attempt(builds[middle] as string)) };
    trials.push(trial);
    if (trial.verdict === "good") good = middle;
    if (trial.verdict === "bad") bad = middle;
    open = open.filter((position) => position !== middle && position > good && position < bad);
  }
  const passedOver = names.slice(good + 1, bad);
  return { lastGood: names[good] ?? null, firstBad: names[bad] ?? null, passedOver, trials };
}

/** A Python, or its environment, stands for the TorchTPU that is installed in it. */
function toolchainOf(build: string, options: CheckOptions): Pick<CheckOptions, "python" | "with"> {
  if (existsSync(join(build, "pyvenv.cfg"))) return { python: join(build, "bin", "python") };
  if (/(^|\/)python[\d.]*$/.test(build)) return { python: build };
  return { with: [...(options.with ?? []), build] };
}

/** A build is bad where `check` would fail. Each trial is a run in the store. */
export async function bisect(
  builds: readonly string[],
  given: CheckOptions,
  hooks: SweepHooks,
): Promise<Bisection> {
  const options = withCheckDefaults(given);
  // A mistake in the request must not pass for a row of builds that do not install.
  requireUsable(options);
  await planRun(options, hooks.log, true);
  const out = await mkdtemp(join(tmpdir(), "tpucheck-bisect-"));
  const judge: Try = async (build) => {
    const trial = { ...options, ...toolchainOf(build, options), out };
    const { run, verdict } = await checkModels(trial, hooks);
    const words = { 0: "good", 1: "bad", 3: "passed-over" } as const;
    return { verdict: words[verdict.exitCode], message: verdict.lines.at(-1) ?? "", run: run.id };
  };
  const attempt: Try = async (build) => {
    hooks.log(`Trying ${withoutCredentials(build)}`);
    const trial = await judge(build).catch((error: unknown) => {
      if (!(error instanceof UsageError || error instanceof EnvironmentError)) throw error;
      return { verdict: "passed-over", message: withoutCredentials(error.message) } as const;
    });
    hooks.signal.throwIfAborted();
    hooks.log(`  ${trial.verdict}: ${trial.message}`);
    return trial;
  };
  return searchBuilds(builds, attempt).finally(() => rm(out, { recursive: true, force: true }));
}
