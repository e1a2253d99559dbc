import type { Downloads } from "../sources/hub/downloads.js";
import type { Conditions } from "../protocol/conditions.js";
import type { Toolchain } from "../toolchain/toolchain.js";
import type { ContentCache } from "./content-cache.js";
import type { MemoryBudget } from "./memory-budget.js";
import type { Launcher } from "./launcher.js";

/** What every job on one machine shares. */
export interface Machine {
  conditions: Conditions;
  chips: number;
  /** Of one device, on a TPU. */
  peakFlops: number | null;
  toolchain: Toolchain;
  runtime: Launcher;
  cache: ContentCache;
  memory: MemoryBudget;
  downloads: Downloads;
}
