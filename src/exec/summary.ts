// What a command's processes did on the device. runners/tpucheck_runner/command writes their files.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { groupBy } from "../lib/group.js";
import { firstLines, formatCount, oneLine, plural } from "../lib/text.js";
import { Journal } from "../machine/journal.js";
import { portingList, Survey } from "../protocol/porting.js";
import { portingLines } from "../publish/porting-text.js";
import { readIfPresent } from "../toolchain/bootstrap/base.js";
import { describeBridgeTrouble } from "../verdict/bridge-trouble.js";

const MOST_PLACES = 5;

const Count = z.object({
  file: z.string().optional(),
  line: z.int().optional(),
  count: z.int(),
  cause: z.string().optional(),
});
type Count = z.infer<typeof Count>;

const OfProcess = Survey.extend({
  compilations: z.int(),
  repeated: z.array(Count),
  waits: z.array(Count),
});

export interface Summary extends z.infer<typeof OfProcess> {
  processes: number;
  /** Errors that a TPU would not have raised. */
  troubleOfOurs: string[];
}

function troubleIn(journal: Journal): string[] {
  const trouble = describeBridgeTrouble(journal.read().facts);
  return Object.values(trouble).filter(Boolean);
}

/** One for each process that imported torch. */
export function journalsIn(root: string): Journal[] {
  return readdirSync(root)
    .filter((name) => name.startsWith("process-"))
    .map((name) => new Journal(join(root, name)));
}

export function readSummary(root: string): Summary {
  const journals = journalsIn(root);
  const parts = journals
    .flatMap(({ folder }) => readIfPresent(join(folder, "summary.json")) ?? [])
    .map((text) => OfProcess.parse(JSON.parse(text)));
  return {
    processes: journals.length,
    compilations: parts.reduce((sum, part) => sum + part.compilations, 0),
    repeated: parts.flatMap((part) => part.repeated),
    waits: parts.flatMap((part) => part.waits),
    missingOperators: [...new Set(parts.flatMap((part) => part.missingOperators))],
    porting: portingList(parts.flatMap((part) => part.porting)),
    troubleOfOurs: [...new Set(journals.flatMap(troubleIn))],
  };
}

const total = (counts: readonly Count[]): number =>
  counts.reduce((sum, { count }) => sum + count, 0);

function commonest(counts: Count[]): string[] {
  const placed = counts.filter(({ file }) => file);
  const lines = groupBy(placed, ({ file, line }) => `${file}:${line}`)
    .sort((a, b) => total(b) - total(a))
    .map((group) => {
      const [{ file, line, cause }] = group;
      return oneLine(
        `${formatCount(total(group))} at ${file}:${line}${cause ? `: ${cause}` : ""}`,
        300,
      );
    });
  return firstLines(lines, MOST_PLACES).map((line) => `  ${line}`);
}

export function describeSummary(summary: Summary): string[] {
  const { compilations, repeated, waits, missingOperators, porting } = summary;
  if (summary.processes === 0) return ["No process imported torch in tpucheck's Python."];
  const toPort = [
    `${plural(porting.length, "line")} to port:`,
    ...portingLines(porting).map((line) => `  ${line}`),
  ];
  return [
    `${plural(compilations, "compilation")}, ${formatCount(total(repeated))} of them repeated${repeated.length > 0 ? ":" : ""}`,
    ...commonest(repeated),
    `${plural(total(waits), "host synchronisation")}${waits.some(({ file }) => file) ? ":" : ""}`,
    ...commonest(waits),
    `Missing operators: ${missingOperators.join(", ") || "none"}`,
    ...(porting.length > 0 ? toPort : []),
  ];
}
