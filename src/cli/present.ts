import { oneLine } from "../lib/text.js";
import { SELECTED_CHECKS } from "../protocol/checks.js";
import { messageOf } from "../protocol/errors.js";
import { describeSubjects } from "../protocol/operators.js";
import { closingTable } from "../publish/terminal.js";
import { reading } from "../store/reading.js";
import type { RunOptions } from "../sweep/options.js";
import { planRun } from "../sweep/plan.js";
import type { SweepHooks, SweepOutcome } from "../sweep/start.js";
import { type CliContext, EXIT } from "./context.js";
import { Display } from "./display.js";

export async function printSelection(options: RunOptions, context: CliContext): Promise<void> {
  const { models } = await planRun(options, context.log, true);
  for (const { id } of models) context.out(id);
}

/** A run that is partial, or that lost a model, sets the exit code. A gate may then set another. */
export async function printOutcome(outcome: SweepOutcome, context: CliContext): Promise<void> {
  const { run, reports, dataDir, interruption } = outcome;
  const color = process.stdout.isTTY && process.stdout.hasColors();
  context.out(
    await reading(dataDir, (store) =>
      closingTable(store, run.id, { color, report: reports.coverage }),
    ),
  );
  context.out(`Coverage report: ${reports.coverage}`);
  if (reports.performance) context.out(`Performance report: ${reports.performance}`);
  if (interruption !== undefined) context.log(`tpucheck: ${oneLine(messageOf(interruption))}`);
  if (run.state !== "complete") {
    context.log(`The run is partial. To finish it: tpucheck run --resume ${run.id}`);
  }
  const [models = 0, operators = 0] = await reading(dataDir, (store) =>
    SELECTED_CHECKS.map((check) => store.countLost(run.id, [check])),
  );
  const lost = models + operators;
  if (lost > 0)
    context.log(
      `The run lost ${describeSubjects(models, operators)}. To try again: tpucheck run --resume ${run.id}`,
    );
  if (lost > 0 || run.state !== "complete") context.setExitCode(EXIT.unjudged);
}

/** Shows a session's progress while it lasts, then its closing table. */
export async function present<Outcome extends SweepOutcome>(
  context: CliContext,
  session: (hooks: SweepHooks) => Promise<Outcome>,
): Promise<Outcome> {
  const display = new Display();
  const [stop, over] = [new AbortController(), new AbortController()];
  const outcome = await session({
    log: (line) => display.log(line),
    signal: stop.signal,
    onStart(run, progress) {
      // Until now there was nothing to publish, so Ctrl-C simply ended the process.
      const { signal } = context;
      signal.addEventListener("abort", () => stop.abort(signal.reason), { signal: over.signal });
      if (signal.aborted) stop.abort(signal.reason);
      display.start(run, progress);
    },
    onVerdict: (result) => display.verdict(result),
    onResult: (result) => display.result(result),
  }).finally(() => {
    display.stop();
    over.abort();
  });
  await printOutcome(outcome, context);
  return outcome;
}
