import { firstLines, formatCount, formatMs, formatUnits, oneLine } from "../lib/text.js";
import { DEFAULT_VARIANT, workloadLabel } from "../protocol/workloads.js";
import {
  type Metric,
  PERFORMANCE_VERDICTS,
  type PerformanceChange,
  type PerformanceComparison,
} from "./performance.js";

/** Takes a cell's id. Timings differ by workload and dtype, so they always name both. */
export function timingLabel(id: string): string {
  const [workload = "", ...rest] = id.split("/").filter((part) => part !== DEFAULT_VARIANT);
  return `${workloadLabel(workload)}, ${rest.join(" ")}`;
}

function formatMetric(metric: Metric, value: number | undefined): string {
  if (value === undefined) return "none";
  if (metric === "steady step" || metric === "first execution") return formatMs(value);
  if (metric === "HBM") return formatUnits(value, "B");
  return metric === "FLOPs" ? formatUnits(value, "FLOP") : formatCount(value);
}

export function describeTimingChange(change: PerformanceChange): string {
  const { subject, metric, before, after, note } = change;
  const ratio = after && before ? ` (${(after / before).toFixed(2)}x)` : "";
  const values = `${formatMetric(metric, before)} -> ${formatMetric(metric, after)}${ratio}`;
  return `${subject.includes("/") ? timingLabel(subject) : subject}, ${metric}: ${values}${note ? `; ${note}` : ""}`;
}

export function describeTimingCounts({ counts }: PerformanceComparison): string {
  const parts = PERFORMANCE_VERDICTS.filter((verdict) => counts[verdict] > 0).map(
    (verdict) => `${formatCount(counts[verdict])} ${verdict.replace("-", " ")}`,
  );
  return `Performance figures: ${parts.join(", ") || "none to compare"}.`;
}

export function describePerformance(comparison: PerformanceComparison): string[] {
  const changes = comparison.changes.map((change) =>
    oneLine(`${change.verdict.toUpperCase()} ${change.id}: ${describeTimingChange(change)}`),
  );
  const { obstacle } = comparison;
  return [
    ...(obstacle ? [oneLine(`Timings are not compared: ${obstacle}.`)] : []),
    ...firstLines(changes, 40),
    describeTimingCounts(comparison),
  ];
}
