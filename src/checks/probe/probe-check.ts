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

      const { ranks = 1 } = subject.source;
      if (conditions.backend === "tpu" && ranks > machine.chips) {
        const message = `It needs ${ranks} chips.`;
        return bareResult(subject, { status: "skip", reason: "not-applicable", message });
      }
      const group = await launcher.launch({ role: "device", ranks }, signal);
      const asking = group.requestEach("probe", () => ({ name: subject.id }), OPTIONS);
      const reply = await orFailure(asking.finally(() => group.stop()));
      if (reply instanceof RunnerFailure) {
        const { status, reason, stage, message = reply.message } = outcomeOf(reply, "device");
        const result = bareResult(subject, { status, reason, stage, message });
        // These take seconds to find, and no busy machine causes them.
        if (reason === "deadlock" || reason === "rank-divergence")
          await cache.put("probes", key, result);
        return result;
      }
      const { passed, message } = reply.find((each) => !each.passed) ?? reply[0];
      const result = bareResult(subject, { status: passed ? "pass" : "fail", message });
      await cache.put("probes", key, result);
      return result;
    },
  };
}
