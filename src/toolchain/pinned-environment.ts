import { join } from "node:path";
import { z } from "zod";
import type { Log } from "./bootstrap/base.js";
import { runCommand } from "./bootstrap/command.js";
import { describePython, findSystemPython } from "./interpreter.js";
import { requireWheelsExist } from "./platform.js";
import { nameOf, pinFile, pins } from "./requirements.js";
import { installRuntime } from "./tpu-library.js";
import { completeVenvs, createVenv, ensureVenv, pythonIn } from "./venv.js";

const PinnedKey = z.object({ requirements: z.array(z.string()), constraints: z.array(z.string()) });
type PinnedKey = z.infer<typeof PinnedKey>;

/** One that holds no package beyond those wanted now, since pip would leave such a package in. */
async function findPredecessor(key: PinnedKey): Promise<string | undefined> {
  const namesIn = ({ requirements, constraints }: PinnedKey): string[] =>
    [...requirements, ...constraints].map(nameOf);
  const wanted = new Set(namesIn(key));
  return (await completeVenvs()).find((venv) => {
    const earlier = PinnedKey.safeParse(venv.key);
    return earlier.success && namesIn(earlier.data).every((name) => wanted.has(name));
  })?.folder;
}

/**
 * Starts from hard links to an earlier environment's packages, so that a changed pin costs only the
 * difference. pip replaces files and never edits them, which leaves the earlier one as it was.
 */
async function inherit(predecessor: string, folder: string): Promise<boolean> {
  await createVenv(await describePython(pythonIn(predecessor)), folder, ["--without-pip"]);
  const { code } = await runCommand(["cp", "-al", join(predecessor, "lib"), folder]);
  return code === 0;
}

/** The private environment, with exactly the versions that this release was tested with. */
export function ensurePinnedPython(log: Log): Promise<string> {
  const key = { requirements: pins("requirements"), constraints: pins("constraints") };
  const build = async (folder: string): Promise<void> => {
    requireWheelsExist();
    const predecessor = await findPredecessor(key);
    if (predecessor && (await inherit(predecessor, folder))) {
      log(`Updating the Python environment in ${folder}`);
    } else {
      const system = await findSystemPython();
      log(`Installing PyTorch and TorchTPU into ${folder} (once; a few minutes)`);
      await createVenv(system, folder, ["--clear"]);
    }
    await installRuntime(pythonIn(folder), key.requirements, pinFile("constraints"), log);
  };
  return ensureVenv({ kind: "pinned", key, build }, log);
}
