import { join } from "node:path";
import { ProbeResult } from "../../protocol/results.js";
import { Runner, RunnerFailure } from "../../machine/runner.js";
import { outcomeOf } from "../shared/outcome.js";
import type { Machine } from "../../machine/machine.js";

const TIMEOUT_SECONDS = 300;

/** The probes themselves are in runners/tpucheck_runner/device/probes.py. */
const TITLES = {
  views: "In-place updates show through views",
  "eager-modes": "The three eager modes give the same answer",
  "precision-matmul": "Precision takes effect on matrix products",
  "precision-convolution": "Precision takes effect on convolutions",
  "precision-backward": "Precision takes effect in the backward pass",
  "cache-reuse": "A repeated shape is not compiled again",
  "seeded-random": "Seeded random numbers repeat",
  autocast: "Autocast computes in bfloat16",
  profiler: "torch.profiler records device ops",
  // Last, since it switches on a cache that would spoil the others.
  "compile-cache": "torch.compile's on-disk cache respects the precision",
};

export async function runProbes(
  machine: Machine,
  reuse: boolean,
  signal: AbortSignal,
): Promise<ProbeResult[]> {
  const { cache, conditions, runtime } = machine;
  const key = [conditions, runtime.identity()];
  const known = reuse ? await cache.get("probes", key, ProbeResult.array()) : undefined;
  if (known) return known.value;

  const results: ProbeResult[] = [];
  let runner: Runner | undefined;
  let brokeOff = false;
  try {
    for (const [name, title] of Object.entries(TITLES)) {
      const server = await runtime.server();
      const log = join(server.scratch, "probes.log");
      if (!runner?.alive)
        runner = await Runner.start(server, { role: "device", log, reusePrograms: false }, signal);
      try {
        const options = { stage: "execute", timeoutSeconds: TIMEOUT_SECONDS } as const;
        const { passed, message } = await runner.request("probe", { name }, options);
        results.push({ name, title, status: passed ? "pass" : "fail", message });
      } catch (error) {
        if (!(error instanceof RunnerFailure)) throw error;
        const { status, message = error.message } = outcomeOf(error, "device");
        results.push({ name, title, status, message });
        brokeOff = true;
        await runner.stop();
      }
    }
  } finally {
    await runner?.stop();
  }
  if (!brokeOff) await cache.put("probes", key, results);
  return results;
}
