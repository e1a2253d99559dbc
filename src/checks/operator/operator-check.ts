import type { Machine } from "../../machine/machine.js";
import { modelVerdict } from "../../protocol/cells.js";
import type { Check } from "../../protocol/checker.js";
import { bareResult } from "../../protocol/checks.js";
import type { OperatorSpec } from "../../protocol/job.js";
import { type CellResult, Result } from "../../protocol/results.js";
import { saveArtifacts } from "../shared/artifacts.js";
import { ResultCache, type Work } from "../shared/result-cache.js";
import { RUNNER_BYTES, Workspace } from "../shared/workspace.js";
import { type Findings, OperatorCells } from "./operator-cells.js";

const KeptFindings = Result.pick({ cells: true, aten: true });

/**
 * Unlike a model's, a failure is kept once a fresh process has repeated it: hundreds of operators
 * fail in every run. What a busy machine could explain is never kept.
 */
function isSettled({ flaky, reason, signal, confirmation, samples }: CellResult): boolean {
  const reasons = [reason, confirmation?.reason, ...(samples?.faults ?? []).map((f) => f.reason)];
  const doubtful: unknown[] = ["environment", "timeout", "out-of-memory"];
  return !flaky && signal !== "SIGKILL" && !reasons.some((each) => doubtful.includes(each));
}

export function operatorCheck(shared: Machine): Check<OperatorSpec> {
  const machine = { ...shared, launcher: shared.launcher.forOperators() };
  return {
    async run(job, context) {
      const assemble = async (work: Work<Findings>, reused: boolean): Promise<Result> => ({
        ...bareResult(job.subject, modelVerdict(work.findings.cells)),
        ...work.findings,
        reused,
        artifacts: await saveArtifacts(work.artifacts, context),
      });
      const cache = new ResultCache(machine, job, "operator", KeptFindings);
      const recalled = await cache.recall();
      if (recalled) return assemble(recalled, true);

      return machine.memory.spend(RUNNER_BYTES, async () => {
        const workspace = new Workspace(machine, job, context.signal);
        try {
          const findings = await new OperatorCells(workspace, context.onProgress).run();
          if (findings.cells.every(isSettled)) await cache.keep(findings, workspace);
          return await assemble({ findings, artifacts: workspace.artifacts }, false);
        } finally {
          await workspace.close();
        }
      });
    },
  };
}
