// `check --watch`: one runtime for many checks.
import { join } from "node:path";
import type { Checker } from "../protocol/checker.js";
import { UsageError } from "../protocol/errors.js";
import { Pool } from "../queue/pool.js";
import { FolderFiles } from "../sources/hub/model-files.js";
import { withCheckDefaults } from "./check.js";
import { mayReuse, openLocalChecker } from "./open-queue.js";
import type { CheckOptions } from "./options.js";
import { planRun } from "./plan.js";
import { WatchedFiles } from "./watched-files.js";

type Log = (line: string) => void;

export class Watch {
  readonly queue: Pool;
  private readonly files = new WatchedFiles();
  private readonly inherited = new Set<string>();
  private readonly folders: string[] = [];
  private checkedFromMs = Date.now();

  private constructor(options: CheckOptions, log: Log) {
    this.queue = new Pool(async (backend) =>
      this.listeningTo(await openLocalChecker(backend, options, log, mayReuse(options))),
    );
  }

  static async open(options: CheckOptions, log: Log): Promise<Watch> {
    if (options.redis !== undefined) throw new UsageError("--watch cannot be used with --redis.");
    const { models, settings } = await planRun(withCheckDefaults(options), () => {}, true);
    const watch = new Watch(options, log);
    const local = models.flatMap(({ source }) => ("path" in source ? [source] : []));
    if (local.length === 0)
      throw new UsageError("--watch needs a model on this machine: a .py file or a folder.");
    for (const source of local) {
      if (source.kind === "folder") watch.folders.push(source.path);
      else if (!source.module) watch.files.addSources([source.path]);
    }
    if (settings.inputs.file) watch.files.addSources([settings.inputs.file.path]);
    return watch;
  }

  /** Resolves with the changed files, when it is time for the next check. */
  async next(signal: AbortSignal): Promise<string[]> {
    for (const folder of this.folders) {
      const names = [...(await FolderFiles.open(folder)).sizes.keys()];
      this.files.add([folder, ...names.map((name) => join(folder, name))]);
    }
    const changed = await this.files.changes(this.checkedFromMs, signal);
    this.checkedFromMs = Date.now();
    // The warm runtime would go on with the old code.
    if (changed.some((path) => this.inherited.has(path))) await this.queue.close();
    return changed;
  }

  private listeningTo(checker: Checker): Checker {
    const onRead = (paths: readonly string[], inherited: readonly string[]): void => {
      this.files.add(paths);
      for (const path of inherited) this.inherited.add(path);
    };
    return { ...checker, run: (job, context) => checker.run(job, { ...context, onRead }) };
  }
}
