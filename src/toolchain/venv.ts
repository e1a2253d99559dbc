import { closeSync, existsSync, openSync } from "node:fs";
import { readdir, rm, stat, utimes } from "node:fs/promises";
import { dirname, join } from "node:path";
import writeFileAtomic from "write-file-atomic";
import { digestOf, type Log, readIfPresent, SetupError } from "./bootstrap/base.js";
import { runCommand, runStep } from "./bootstrap/command.js";
import { flock, withLock } from "./bootstrap/lock.js";
import { installCommand } from "./bootstrap/prerequisites.js";
import type { Interpreter } from "./interpreter.js";
import { cacheHome } from "./paths.js";

/** Written last. A folder without it is the remains of an interrupted set-up. */
const STAMP = "tpucheck.json";
const UNUSED_FOR_MS = 14 * 24 * 3600 * 1000;

export interface Recipe {
  kind: "pinned" | "overlay";
  /** Everything that decides the contents. Names the folder, and is kept in its stamp. */
  key: unknown;
  build(folder: string): Promise<void>;
}

export function pythonIn(folder: string): string {
  return join(folder, "bin/python");
}

/** The link to the interpreter dangles once the system's Python is removed or upgraded. */
function isComplete(folder: string): boolean {
  return existsSync(join(folder, STAMP)) && existsSync(pythonIn(folder));
}

export async function completeVenvs(): Promise<{ folder: string; key: unknown }[]> {
  const home = join(cacheHome(), "python");
  const folders = (await readdir(home)).map((name) => join(home, name)).filter(isComplete);
  return folders.map((folder) => ({
    folder,
    key: JSON.parse(readIfPresent(join(folder, STAMP)) ?? "null"),
  }));
}

export async function createVenv(
  base: Interpreter,
  folder: string,
  flags: string[] = [],
): Promise<void> {
  if (!flags.includes("--without-pip")) {
    const { code } = await runCommand([base.executable, "-Ic", "import ensurepip"]);
    if (code !== 0) {
      const minor = base.version.replace(/\.\d+$/, "");
      const command = installCommand(["python"]).replace("python3-venv", `python${minor}-venv`);
      throw new SetupError(`Python's venv module is missing. Install it with: ${command}`);
    }
  }
  await runStep("create a Python environment", [base.executable, "-Im", "venv", ...flags, folder]);
}

const inUse = new Set<string>();

/** The shared lock lasts as long as this process, so a worker may run for months. */
async function markInUse(folder: string): Promise<void> {
  if (inUse.has(folder)) return;
  inUse.add(folder);
  const stamp = join(folder, STAMP);
  await flock(openSync(stamp, "r"), ["-s"]);
  // A read-only cache is never pruned either.
  await utimes(stamp, new Date(), new Date()).catch(() => {});
}

/** A new wheel every night would otherwise fill the disk. */
async function pruneUnused(): Promise<void> {
  for (const { folder } of await completeVenvs()) {
    const stamp = join(folder, STAMP);
    if (Date.now() - (await stat(stamp)).mtimeMs < UNUSED_FOR_MS) continue;
    const descriptor = openSync(stamp, "r");
    try {
      if (!(await flock(descriptor, ["-n"]))) continue;
      await rm(stamp);
      await rm(folder, { recursive: true });
    } finally {
      closeSync(descriptor);
    }
  }
}

async function buildVenv(folder: string, recipe: Recipe): Promise<void> {
  await rm(folder, { recursive: true, force: true });
  try {
    await recipe.build(folder);
  } catch (error) {
    await rm(folder, { recursive: true, force: true });
    throw error;
  }
  await writeFileAtomic(join(folder, STAMP), JSON.stringify(recipe.key));
}

/** Gives the environment's interpreter. Once complete an environment never changes. */
export async function ensureVenv(recipe: Recipe, log: Log): Promise<string> {
  const name = `${recipe.kind}-${digestOf([process.arch, recipe.key]).slice(0, 16)}`;
  const folder = join(cacheHome(), "python", name);
  if (!isComplete(folder)) {
    await withLock(join(dirname(folder), "lock"), log, async () => {
      if (isComplete(folder)) return;
      await buildVenv(folder, recipe);
      await pruneUnused();
    });
  }
  await markInUse(folder);
  return pythonIn(folder);
}
