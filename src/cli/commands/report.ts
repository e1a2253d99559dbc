import { spawn } from "node:child_process";
import { pathToFileURL } from "node:url";
import type { Command } from "commander";
import type { CliContext } from "../context.js";
import { dataOption, outOption } from "../options.js";

interface ReportFlags {
  data: string;
  out: string;
  baseline?: string;
  open?: boolean;
}

/** The browser outlives the command. On a machine without one, the printed path has to do. */
function openInBrowser(path: string, context: CliContext): Promise<void> {
  const opener = process.env.BROWSER || "xdg-open";
  const child = spawn(opener, [pathToFileURL(path).href], { detached: true, stdio: "ignore" });
  child.unref();
  return new Promise((resolve) => {
    child.once("spawn", resolve);
    child.once("error", () => {
      context.log(`Cannot start ${opener}. Open ${path} yourself, or name a browser in BROWSER.`);
      resolve();
    });
  });
}

export function register(program: Command, context: CliContext): void {
  program
    .command("report")
    .description("publish a stored run's reports again")
    .argument("[run]", "a run's id, or the start of one", "latest")
    .option("--baseline <run-or-json>", "show changes since this run, not the previous one")
    .option("--open", "open the coverage report in a browser")
    .addOption(outOption())
    .addOption(dataOption())
    .action(async (reference: string, flags: ReportFlags) => {
      const { reading } = await import("../../store/reading.js");
      const { loadBaseline, requireComparable } = await import("../../compare/baseline.js");
      const { publishReports } = await import("../../publish/publish.js");
      await reading(flags.data, async (store) => {
        const { id, settings } = store.resolveRun(reference);
        const baseline = flags.baseline ? await loadBaseline(flags.baseline, store) : undefined;
        if (baseline) requireComparable(baseline, settings);
        const { coverage, performance } = await publishReports(store, id, flags.out, { baseline });
        context.out(`Coverage:    ${coverage}`);
        if (performance) context.out(`Performance: ${performance}`);
        if (flags.open) await openInBrowser(coverage, context);
      });
    });
}
