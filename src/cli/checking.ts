import { relative } from "node:path";
import { oneLine, plural } from "../lib/text.js";
import { UsageError } from "../protocol/errors.js";
import type { WorkQueue } from "../queue/work-queue.js";
import { checkModels } from "../sweep/check.js";
import type { CheckOptions } from "../sweep/options.js";
import { Watch } from "../sweep/watch.js";
import { type CliContext, EXIT } from "./context.js";
import { present } from "./present.js";

export async function checkOnce(
  options: CheckOptions,
  context: CliContext,
  queue?: WorkQueue,
): Promise<void> {
  const { verdict } = await present(context, (hooks) => checkModels(options, { ...hooks, queue }));
  for (const line of verdict.lines) context.out(line);
  context.setExitCode(verdict.exitCode);
}

/** Until Ctrl-C. The exit code is that of the last check. */
export async function checkOnChanges(options: CheckOptions, context: CliContext): Promise<void> {
  const watch = await Watch.open(options, context.log);
  try {
    await checkOnce(options, context, watch.queue);
    const { signal } = context;
    while (!signal.aborted) {
      context.log("Waiting for a change. Ctrl-C ends it.");
      const [first, ...more] = await watch.next(signal).catch((error) => {
        if (signal.aborted) return [];
        throw error;
      });
      if (first === undefined) return;
      const others = more.length > 0 ? `, and ${plural(more.length, "other")}` : "";
      context.log(oneLine(`Changed: ${relative(".", first) || "."}${others}`));
      // Such as a file that is gone for the moment.
      await checkOnce(options, context, watch.queue).catch((error) => {
        if (!(error instanceof UsageError)) throw error;
        context.log(`tpucheck: ${oneLine(error.message)}`);
        context.setExitCode(EXIT.usage);
      });
    }
  } finally {
    await watch.queue.close();
  }
}
