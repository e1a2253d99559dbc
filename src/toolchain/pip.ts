import type { Log } from "./bootstrap/base.js";
import { runStep } from "./bootstrap/command.js";
import { PYTHON_ENV } from "./interpreter.js";

/** Pages of links, not an index: no other package comes from there, and PyPI is the fallback. */
const CPU_BUILDS = ["torch", "torchvision"].map(
  (name) => `--find-links=https://download.pytorch.org/whl/cpu/${name}/`,
);

/** pip would use one core for this. Like pip, it passes over files for other versions of Python. */
const COMPILE_ALL =
  "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('purelib'), quiet=2, workers=0)";

const PROGRESS = /^(Collecting|Processing|Building wheel for) \S+|^Installing collected packages/;
const CONFLICT = / requires .* which is incompatible/;
const PROGRESS_INTERVAL_MS = 5000;

/** Takes the output of `pip config list`, which covers both files and variables. */
export function sourceFlags(configuration: string): string[] {
  const ownSources = /^[^=]*\.(index-url|extra-index-url|find-links|no-index)='[^']/m;
  return ownSources.test(configuration) ? [] : CPU_BUILDS;
}

function reportProgress(log: Log): (line: string) => void {
  let reportedAt = 0;
  return (line) => {
    if (CONFLICT.test(line)) log(`Warning: ${line}`);
    const step = PROGRESS.exec(line)?.[0];
    if (!step) return;
    if (!step.startsWith("Installing") && Date.now() - reportedAt < PROGRESS_INTERVAL_MS) return;
    reportedAt = Date.now();
    log(`  ${step.replace(/\S*\//, "")}`);
  };
}

/** Installs into the environment of `python`, from wherever the user's pip configuration says. */
export async function pipInstall(python: string, args: string[], log: Log): Promise<string> {
  // -I: a package on PYTHONPATH today must not count as installed.
  const pip = [python, "-I", "-m", "pip", "--no-input", "--disable-pip-version-check"];
  const env = PYTHON_ENV;
  const configuration = await runStep("start pip", [...pip, "config", "list"], { env });
  const flags = ["--no-user", "--no-compile", "--progress-bar=off", ...sourceFlags(configuration)];
  const output = await runStep("install Python packages", [...pip, "install", ...flags, ...args], {
    env,
    onLine: reportProgress(log),
  });
  await runStep("compile Python packages", [python, "-Ic", COMPILE_ALL], { env });
  return output;
}
