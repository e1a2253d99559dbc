/**
 * A checker without Python, for tests of everything around the checker. The start of a model's
 * file name says what it does, and `checker.log` in its folder records each start and abort.
 */
import { createHash } from "node:crypto";
import { appendFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { modelVerdict, plannedCells } from "../../src/protocol/cells.js";
import type { Checker, JobContext } from "../../src/protocol/checker.js";
import { bareResult, checkOf } from "../../src/protocol/checks.js";
import type { Job } from "../../src/protocol/job.js";
import type { Result } from "../../src/protocol/results.js";
import { cellId } from "../../src/protocol/vocabulary.js";
import { environmentError } from "../../src/queue/attempt.js";
import { CONDITIONS, HOSTILE, sampleModel } from "./sample-runs.js";

export interface Script {
  folder: string;
  name?: string;
  concurrency?: number;
  backend?: "cpu" | "tpu";
  torch?: string;
  /** Multiplies every timing. */
  slowdown?: number;
  /** Makes every model fail. */
  broken?: boolean;
  /** No model can kill it. */
  sturdy?: boolean;
}

/** Two and a half chunks that do not compress. */
export function largeArtifact() {
  return createHash("shake256", { outputLength: 2.5 * 2 ** 20 })
    .update("graph")
    .digest();
}

export function checkerLog(folder: string) {
  const file = join(folder, "checker.log");
  return existsSync(file) ? readFileSync(file, "utf8").trim().split("\n") : [];
}

export function resultFor(job: Job, fails = false, slowdown = 1): Result {
  const planned = new Set(plannedCells(job.settings).map(cellId));
  const failure = { status: "fail", reason: "mismatch", stage: "compare", error: 1 } as const;
  const sample = sampleModel(job.subject.key, { slowdown, cell: () => (fails ? failure : {}) });
  const cells = sample.cells.filter((cell) => planned.has(cellId(cell)));
  const performance = job.settings.performance ? sample.performance : undefined;
  return { ...sample, ...modelVerdict(cells), cells, performance, attempts: [] };
}

async function withArtifact(job: Job, context: JobContext, folder: string): Promise<Result> {
  const path = join(folder, `${basename(job.subject.key)}.mlir`);
  writeFileSync(path, largeArtifact());
  const saved = await context.saveArtifact(path);
  return { ...resultFor(job), artifacts: [{ kind: "stablehlo", name: "graph.mlir", ...saved }] };
}

export function scriptedChecker(script: Script): Checker {
  const { folder, name = "local", concurrency = 1, backend = "cpu", torch = "2.14.1" } = script;
  const note = (line: string) => appendFileSync(join(folder, "checker.log"), `${line} ${name}\n`);

  async function hold({ signal, onProgress }: JobContext, model: string) {
    onProgress({ stage: "execute", detail: `fuse high ${HOSTILE}`, cellsDone: 5 });
    while (!existsSync(join(folder, "release")) && !signal.aborted) await sleep(20);
    if (signal.aborted) note(`abort ${model}`);
    signal.throwIfAborted();
  }

  async function run(job: Job, context: JobContext): Promise<Result> {
    if (checkOf(job.subject) === "probe")
      return bareResult(job.subject, { status: "pass", message: name });
    const model = basename(job.subject.key, ".py");
    const tries = () => checkerLog(folder).filter((line) => line.startsWith(`start ${model} `));
    const is = (kind: string) => model.startsWith(kind);
    note(`start ${model}`);
    if (is("hold") || is("arch:gpt2")) await hold(context, model);
    if (is("slow")) await sleep(1000);
    if (is("killer") && !script.sturdy)
      await sleep(200).then(() => process.kill(process.pid, "SIGKILL"));
    if (is("throws")) throw new TypeError("a bug in the checker");
    if (is("offline") || (is("flaky") && tries().length < 3)) {
      return environmentError(job, "The network is down.");
    }
    if (is("artifact")) return withArtifact(job, context, folder);
    const result = resultFor(job, is("fail") || script.broken, script.slowdown);
    if (is("timed")) {
      await context.beforeTimings?.({ ...result, performance: undefined });
      note(`time ${model}`);
      if (is("timed-flaky") && tries().length < 2) return environmentError(job, "A chip is busy.");
    }
    return is("short") ? { ...result, cells: result.cells.slice(1) } : result;
  }

  const packages = { ...CONDITIONS.packages, torch: { version: torch } };
  return {
    conditions: { ...CONDITIONS, backend, packages },
    concurrency,
    run,
    close: async () => {},
  };
}
