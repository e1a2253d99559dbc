// The user's own command, with a working `tpu` device in every Python that it starts.
import { basename, dirname, join } from "node:path";
import { backendVariables } from "../machine/environment.js";
import { type Machine, type MachineOptions, openMachine } from "../machine/machine.js";
import { requireChips } from "../machine/ranks/meeting.js";
import type { Mode, Precision } from "../protocol/vocabulary.js";
import { PACKAGE_ROOT } from "../toolchain/paths.js";
import { nameOf, pins } from "../toolchain/requirements.js";
import { ensureToolchain } from "../toolchain/toolchain.js";
import { startInForeground } from "./foreground.js";
import { type GroupEnding, runOnRanks } from "./ranks.js";
import { startRewriter } from "./rewriter.js";
import { readSummary, type Summary } from "./summary.js";

export interface ExecOptions extends MachineOptions {
  /** These two are TorchTPU's own defaults where absent. */
  precision?: Precision;
  mode?: Exclude<Mode, "export">;
  ranks?: number;
  /** `port` also goes on past CUDA, stray tensors and missing operators. */
  watch?: "summary" | "port";
}

const RUNNERS = join(PACKAGE_ROOT, "runners");

/** pytest or a notebook kernel, where the command names one that is not installed. */
async function toolsFor(argv: string[], options: MachineOptions): Promise<string[]> {
  const words = argv.slice(0, 4).map((word) => basename(word).replace(/_launcher$/, ""));
  const named = pins("requirements-exec").filter((pin) => words.includes(nameOf(pin)));
  if (named.length === 0) return [];
  const { installed } = await ensureToolchain(options);
  return named.filter((pin) => !installed.includes(nameOf(pin)));
}

function inFront(paths: string[], rest: string | undefined): string {
  return [...paths, rest].filter(Boolean).join(":");
}

function environmentFor(
  { toolchain, conditions }: Machine,
  options: ExecOptions,
  folder: string,
): NodeJS.ProcessEnv {
  const { backend } = conditions;
  return {
    ...process.env,
    ...backendVariables(toolchain),
    PATH: inFront([dirname(toolchain.python)], process.env.PATH),
    PYTHONPATH: inFront([join(RUNNERS, "command_site"), RUNNERS], process.env.PYTHONPATH),
    TPU_LIBRARY_PATH: backend === "cpu" ? toolchain.bridgeLibrary : toolchain.libtpu,
    // On a real TPU host, libtpu learns its topology from the metadata server.
    ...(backend === "cpu" && { TPU_SKIP_MDS_QUERY: "1" }),
    // The CPU plugin logs an error for each fusion that it passes over, on the command's stream.
    ...(backend === "cpu" && { TF_CPP_MIN_LOG_LEVEL: process.env.TF_CPP_MIN_LOG_LEVEL ?? "3" }),
    TPUCHECK_EXEC_BACKEND: backend,
    TPUCHECK_EXEC_MODE: options.mode,
    TPUCHECK_EXEC_PRECISION: options.precision,
    TPUCHECK_EXEC_WATCH: options.watch,
    TPUCHECK_EXEC_FOLDER: folder,
  };
}

export async function exec(
  argv: string[],
  options: ExecOptions,
): Promise<GroupEnding & { summary: Summary }> {
  const packages = [...(options.with ?? []), ...(await toolsFor(argv, options))];
  const machine = await openMachine({ ...options, with: packages, reuse: true });
  const { launcher, conditions } = machine;
  const [{ backend }, { ranks }] = [conditions, options];
  try {
    requireChips(ranks ?? 1, { backend, chips: machine.chips });
    await launcher.rest();
    const folder = launcher.scratch.newFolder("job");
    const env = environmentFor(machine, options, folder);
    const rewriter =
      backend === "cpu"
        ? await startRewriter(machine, folder, { ...env, PYTHONPATH: RUNNERS })
        : undefined;
    // A `pytest` on the PATH may belong to another Python.
    const command = argv[0] === "pytest" ? ["python", "-P", "-m", ...argv] : argv;
    const withRewriter = { ...env, TPUCHECK_REWRITER_SOCKET: rewriter?.socket };
    const running = ranks
      ? runOnRanks(command, withRewriter, { ranks, backend, folder })
      : startInForeground(command, withRewriter).ending;
    const ending = await running.finally(rewriter?.stop);
    return { ...ending, summary: readSummary(folder) };
  } finally {
    await launcher.close();
  }
}
