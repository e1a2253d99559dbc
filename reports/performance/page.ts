import type { PerformancePage } from "../../src/publish/page-data.js";
import { embeddedData, rowFinder } from "../shared/data.js";

export const page = embeddedData<PerformancePage>();

export const findRow = rowFinder(page.rows);

const device =
  page.run.backend === "cpu" ? "cpu backend, not a TPU" : page.run.conditions?.deviceKind;

/** The conditions that stand beside each group of timings. */
export function measuredOn(input?: string): string {
  return `${[input, device ?? "tpu backend"].filter(Boolean).join(" · ")}.`;
}
