import type { Command } from "commander";
import { oneLine } from "../../lib/text.js";
import { STATUSES } from "../../protocol/vocabulary.js";
import type { RunStatus } from "../../sweep/status.js";
import type { CliContext } from "../context.js";
import { dataOption } from "../options.js";

function table(runs: readonly RunStatus[]): string[] {
  const heading = [
    "run",
    "backend",
    "state",
    "models",
    ...STATUSES,
    "operators",
    "build",
    "selection",
  ];
  const rows = runs.map((run) => [
    run.id,
    run.backend,
    run.state,
    String(run.plannedModels),
    ...STATUSES.map((status) => String(run.counts[status])),
    run.operatorCounts ? `${run.operatorCounts.pass}/${run.plannedOperators}` : "-",
    oneLine(run.build ?? "-", 40),
    oneLine(run.selection, 60),
  ]);
  const all = [heading, ...rows];
  const widths = heading.map((_, column) =>
    Math.max(...all.map((row) => row[column]?.length ?? 0)),
  );
  const padded = (row: string[]): string[] =>
    row.map((text, column) => text.padEnd(widths[column] ?? 0));
  return all.map((row) => padded(row).join("  ").trimEnd());
}

export function register(program: Command, context: CliContext): void {
  program
    .command("runs")
    .description("list the stored runs, newest first")
    .addOption(dataOption())
    .option("--json", "print JSON")
    .action(async ({ data, json }: { data: string; json?: boolean }) => {
      const { reading } = await import("../../store/reading.js");
      const { statusOf } = await import("../../sweep/status.js");
      const runs = await reading(data, (store) =>
        store.listRuns().map((run) => statusOf(store, run)),
      );
      if (json) context.out(JSON.stringify(runs, null, 2));
      else if (runs.length === 0) context.log(`The store ${data} has no runs.`);
      else context.out(table(runs).join("\n"));
    });
}
