import { orFailure, RunnerFailure } from "../../machine/failure.js";
import type { Machine } from "../../machine/machine.js";
import type { Check } from "../../protocol/checker.js";
import { bareResult } from "../../protocol/checks.js";
import type { ProbeSpec } from "../../protocol/job.js";
import { Result } from "../../protocol/results.js";
import { outcomeOf } from "../shared/outcome.js";

const OPTIONS = { stage: "execute", timeoutSeconds: 300 } as const;

/** Each probe has a process to itself, since one may switch on what would spoil another. */
export function probeCheck(machine: Machine, reuse: boolean): Check<ProbeSpec> {
  const { cache, conditions, launcher } = machine;
  return {
    async run({ subject }, { signal }) {
      const key = [conditions, launcher.identity(), subject];
      const known = reuse ? await cache.get("probes", key, Result) : undefined;
      if (known) return { ...known.value, reused: true };

      const group = await launcher.launch({ role: "device" }, signal);
      const reply = await orFailure(group.requestAndStop("probe", { name: subject.id }, OPTIONS));
      if (reply instanceof RunnerFailure) {
        const { status, reason, stage, message = reply.message } = outcomeOf(reply, "device");
        return bareResult(subject, { status, reason, stage, message });
      }
      const { passed, message } = reply;
      const result = bareResult(subject, { status: passed ? "pass" : "fail", message });
      await cache.put("probes", key, result);
      return result;
    },
  };
}
