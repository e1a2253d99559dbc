// What `check` gates on beside the cells, when it is asked to.

import { firstLines, oneLine, plural } from "../lib/text.js";
import type { Result } from "../protocol/results.js";
import { workloadId } from "../protocol/workloads.js";
import type { GateResult } from "./gate.js";

const MAX_LINES = 20;

type Item = Pick<Result, "id" | "status" | "message">;

export function gateResults(noun: string, items: readonly Item[]): GateResult {
  const notPassing = items.filter(({ status }) => status !== "pass");
  const failed = notPassing.filter(({ status }) => status === "fail").length;
  const lines = firstLines(
    notPassing.map(({ id, status, message = "" }) =>
      oneLine(`${status.toUpperCase()} ${id}: ${message}`, 300),
    ),
    MAX_LINES,
  );
  const total = plural(items.length, noun);
  if (failed > 0) return { exitCode: 1, lines: [...lines, `Failed: ${failed} of ${total}.`] };
  if (items.length === 0) return { exitCode: 3, lines: [`Could not judge: no ${noun} ran.`] };
  if (notPassing.length === 0) return { exitCode: 0, lines: [`Passed: ${total}.`] };
  return { exitCode: 3, lines: [...lines, `Could not judge ${notPassing.length} of ${total}.`] };
}

export function gateCompilations(results: Iterable<Result>): GateResult {
  const items: Item[] = [];
  for (const { id, tpuCompile } of results) {
    if (tpuCompile.length === 0)
      items.push({ id, status: "skip", message: "nothing of it was compiled" });
    for (const { target, kernel, status, reason, message, ...work } of tpuCompile) {
      items.push({
        id: `${id} ${kernel ?? workloadId(work)} for ${target}`,
        status,
        message: `${reason}: ${message}`,
      });
    }
  }
  return gateResults("TPU compilation", items);
}
