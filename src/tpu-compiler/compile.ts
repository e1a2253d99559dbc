import { existsSync } from "node:fs";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { messageOf } from "../protocol/errors.js";
import type { TpuCompile } from "../protocol/performance.js";
import type { TpuTarget } from "../protocol/vocabulary.js";
import { type Finished, runCommand } from "../toolchain/bootstrap/command.js";
import { PACKAGE_ROOT } from "../toolchain/paths.js";
import { withoutLibtpu } from "../toolchain/tpu-library.js";
import type { ChildRequest } from "./child.js";
import { CHIPS } from "./chips.js";
import { ChildReply, type Outcome, outcomeOfEnd } from "./outcome.js";

export interface TpuCompileOptions extends Pick<TpuCompile, "workload" | "shape" | "dtype"> {
  /** A file of StableHLO, as text or as a portable artifact. */
  program: string;
  targets: readonly TpuTarget[];
  libtpu: string | undefined;
  /** `Toolchain.tpuClient`. */
  client: string;
  /** Where the compiler may keep its own files. */
  folder: string;
  signal: AbortSignal;
  /** For each target. */
  timeoutMs: number;
}

const CHILD = join(PACKAGE_ROOT, "dist/tpu-compiler/child.js");
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** These override the user's own, on a TPU host too: this process only compiles. */
const LIBTPU_ENV = {
  // No query to the cloud metadata server. The next three stand in for its answers.
  TPU_SKIP_MDS_QUERY: "1",
  TPU_ACCELERATOR_TYPE: "v6e-4",
  TPU_WORKER_HOSTNAMES: "localhost",
  TPU_WORKER_ID: "0",
  // Leaves /tmp/libtpu_lockfile to the process that drives the chip.
  ALLOW_MULTIPLE_LIBTPU_LOAD: "1",
};

function outcomeOfDeath({ code, signal, tail }: Finished, started: boolean): Outcome {
  const message = `The TPU compiler ended with ${signal ?? `exit code ${code}`}:\n${tail}`;
  return outcomeOfEnd({ kind: "died", signal, started, message });
}

async function runChild(
  { client, libtpu, program, folder }: TpuCompileOptions,
  target: TpuTarget,
  signal: AbortSignal,
): Promise<Outcome> {
  if (!libtpu) throw new Error(withoutLibtpu("nothing can be compiled for a TPU"));
  const scratch = await mkdtemp(join(folder, "libtpu-"));
  const startedFile = join(scratch, "started");
  const outcomeFile = join(scratch, "outcome.json");
  const request: ChildRequest = { client, libtpu, program, target, startedFile, outcomeFile };
  try {
    const argv = [process.execPath, CHILD, JSON.stringify(request)];
    const env = { ...LIBTPU_ENV, TPU_LOG_DIR: scratch };
    const finished = await runCommand(argv, { env, signal });
    if (!existsSync(outcomeFile)) return outcomeOfDeath(finished, existsSync(startedFile));
    const reply = ChildReply.parse(JSON.parse(await readFile(outcomeFile, "utf8")));
    if (reply.kind !== "compiled") return outcomeOfEnd(reply);
    return { status: "pass", hbmBytes: reply.hbmBytes, estimates: reply.estimates };
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

async function compileOne(options: TpuCompileOptions, target: TpuTarget): Promise<Outcome> {
  const deadline = AbortSignal.timeout(Math.min(Math.ceil(options.timeoutMs), LONGEST_TIMER_MS));
  try {
    return await runChild(options, target, AbortSignal.any([options.signal, deadline]));
  } catch (error) {
    options.signal.throwIfAborted();
    if (!deadline.aborted) return outcomeOfEnd({ kind: "harness", message: messageOf(error) });
    return outcomeOfEnd({
      kind: "overdue",
      message: `The TPU compiler gave no answer in ${options.timeoutMs / 1000} s.`,
    });
  }
}

/**
 * Compiles with the real TPU compiler, and needs no TPU. Gives one result for each target, and
 * rejects only when aborted. Targets take turns, since one compilation can need gigabytes.
 */
export async function compileForTpu(options: TpuCompileOptions): Promise<TpuCompile[]> {
  const { workload, shape, dtype } = options;
  const results: TpuCompile[] = [];
  for (const target of options.targets) {
    const outcome = await compileOne(options, target);
    const hbmCapacityBytes = CHIPS[target].hbmBytes;
    results.push({ target, ...outcome, workload, shape, dtype, hbmCapacityBytes });
  }
  return results;
}
