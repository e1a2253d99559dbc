import { join } from "node:path";
import { z } from "zod";
import { UsageError } from "../protocol/errors.js";
import { SetupError } from "./bootstrap/base.js";
import { runCommand, runStep } from "./bootstrap/command.js";
import { findProgram, installCommand } from "./bootstrap/prerequisites.js";
import { PACKAGE_ROOT } from "./paths.js";

const Interpreter = z.object({
  version: z.string(),
  /** With links resolved, so never inside a virtual environment. */
  executable: z.string(),
  installDir: z.string(),
  siteDirs: z.array(z.string()),
  /** With those of other environments that this one is laid over. */
  packageDirs: z.array(z.string()),
  /** By distribution name, in lower case with hyphens. */
  versions: z.record(z.string(), z.string()),
  /** The folders from which each of the runtime's packages would be imported. */
  modules: z.record(z.string(), z.array(z.string())),
});
export type Interpreter = z.infer<typeof Interpreter>;

const CANDIDATES = ["python3", "python3.13", "python3.12", "python3.11", "python3.14", "python"];

/** A start-up hook could load libtpu, which would otherwise query the cloud metadata server. */
export const PYTHON_ENV = { TPU_SKIP_MDS_QUERY: "1" };

export async function describePython(python: string): Promise<Interpreter> {
  const script = join(PACKAGE_ROOT, "runners/describe_python.py");
  const output = await runStep(`inspect ${python}`, [python, "-B", script], { env: PYTHON_ENV });
  return Interpreter.parse(JSON.parse(output.trimEnd().split("\n").at(-1) ?? ""));
}

/** The minor versions of Python 3 for which the pinned wheels exist. */
const [OLDEST, NEWEST] = [11, 14];

async function minorVersionOf(program: string): Promise<number> {
  const question = "import sys; print(sys.version_info[1] * (sys.version_info[0] == 3))";
  return Number((await runCommand([program, "-ESc", question])).stdout);
}

export async function findSystemPython(): Promise<Interpreter> {
  const others = new Set<string>();
  for (const program of CANDIDATES.flatMap((name) => findProgram(name) ?? [])) {
    const minor = await minorVersionOf(program);
    if (minor >= OLDEST && minor <= NEWEST) return describePython(program);
    if (minor > 0) others.add(`3.${minor}`);
  }
  const remedy =
    others.size > 0
      ? `This system has ${[...others].join(" and ")}. Install one with: uv python install 3.12`
      : `Install it with: ${installCommand(["python"])}`;
  throw new SetupError(`TorchTPU needs Python 3.${OLDEST} to 3.${NEWEST} on PATH. ${remedy}`);
}

/** The interpreter named by `--python`. */
export async function findUserPython(name: string): Promise<Interpreter> {
  const program = findProgram(name);
  if (!program) throw new UsageError(`--python: ${name} is not an executable file.`);
  if (!((await minorVersionOf(program)) >= OLDEST)) {
    throw new UsageError(`--python: ${name} is not Python 3.11 or newer.`);
  }
  return describePython(program);
}
