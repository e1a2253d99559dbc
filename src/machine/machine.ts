import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { withoutCredentials } from "../lib/text.js";
import type { Conditions } from "../protocol/conditions.js";
import type { Backend } from "../protocol/vocabulary.js";
import { ensureToolchain, type Toolchain } from "../toolchain/toolchain.js";
import { ContentCache } from "./content-cache.js";
import { machineMemoryBytes } from "./environment.js";
import { Launcher } from "./launcher.js";
import { MemoryBudget } from "./memory-budget.js";
import { Scratch } from "./scratch.js";

const USABLE_MEMORY_SHARE = 0.8;

/** What every job on one machine shares. */
export interface Machine {
  conditions: Conditions;
  chips: number;
  /** Of one device, on a TPU. */
  peakFlops: number | null;
  toolchain: Toolchain;
  launcher: Launcher;
  cache: ContentCache;
  memory: MemoryBudget;
  /** The flags that chose its toolchain, as they would be given in any other folder. */
  flags: { python?: string; with?: string[] };
}

export interface MachineOptions {
  backend: Backend | "auto";
  dataDir: string;
  python?: string;
  with?: string[];
  /** Take the canary and the probes from an earlier run, until there is something to execute. */
  reuse?: boolean;
  log(line: string): void;
}

/** Does any missing set-up, and proves the backend. Throws UsageError or EnvironmentError. */
export async function openMachine(options: MachineOptions): Promise<Machine> {
  const toolchain = await ensureToolchain(options);
  const cache = new ContentCache(resolve(options.dataDir, "cache"));
  const launcher = new Launcher(toolchain, cache, await Scratch.open(), options.backend);
  const proof = await launcher.describe(options.reuse ?? false).catch(async (error: unknown) => {
    await launcher.close();
    throw error;
  });
  const memory = new MemoryBudget(machineMemoryBytes() * USABLE_MEMORY_SHARE);
  const anywhere = (given: string): string =>
    existsSync(given) ? resolve(given) : withoutCredentials(given);
  const flags = {
    python: options.python && anywhere(options.python),
    with: options.with?.map(anywhere),
  };
  return { ...proof, toolchain, cache, launcher, memory, flags };
}
