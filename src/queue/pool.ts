import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import type { Conditions } from "../protocol/conditions.js";
import type { Engine } from "../protocol/engine.js";
import { EnvironmentError } from "../protocol/errors.js";
import type { Job } from "../protocol/job.js";
import type { ModelResult } from "../protocol/results.js";
import {
  backoffMs,
  defaultWorkerName,
  environmentFault,
  GIVEN_UP,
  MAX_LOST,
  MAX_TRIES,
  runJob,
  runProbes,
  startAttempt,
} from "./attempt.js";
import { incompatibility } from "./compatibility.js";
import { type BackendChoice, jobFor, type RunSink, type WorkQueue } from "./work-queue.js";

/** Runs jobs on an engine in this process, which is opened when it is first needed. */
export class Pool implements WorkQueue {
  private engine?: Engine;

  constructor(
    private readonly openEngine: (backend: BackendChoice) => Promise<Engine>,
    private readonly firstBackoffMs = 2000,
  ) {}

  async offer(backend: BackendChoice): Promise<Conditions> {
    return (await this.open(backend)).conditions;
  }

  async execute(sink: RunSink, signal: AbortSignal): Promise<void> {
    const engine = await this.open(sink.run.backend);
    const difference = incompatibility(sink.run.conditions, engine.conditions);
    if (difference) {
      throw new EnvironmentError(`This machine cannot continue run ${sink.run.id}: ${difference}.`);
    }
    const broken = new AbortController();
    const stop = AbortSignal.any([signal, broken.signal]);
    setMaxListeners(0, stop);
    const models = [...sink.pending.values()];
    const unclaimed = models.entries();
    const lane = async (): Promise<void> => {
      for (const [index, model] of unclaimed) {
        const next = models[Math.max(index + 1, engine.concurrency)];
        if (next && !stop.aborted) engine.expect?.(jobFor(sink.run, next));
        await this.judge(engine, jobFor(sink.run, model), sink, stop);
      }
    };
    const lanes = Array.from({ length: engine.concurrency }, lane);
    await Promise.all(lanes.map((done) => done.catch((error: unknown) => broken.abort(error))));
    stop.throwIfAborted();
    if (sink.needsProbes) sink.recordProbes(await runProbes(engine, stop));
  }

  async close(): Promise<void> {
    await this.engine?.close();
  }

  private async open(backend: BackendChoice): Promise<Engine> {
    this.engine ??= await this.openEngine(backend);
    return this.engine;
  }

  private async judge(engine: Engine, job: Job, sink: RunSink, signal: AbortSignal): Promise<void> {
    const { key } = job.model;
    if (sink.attempts(key).filter(({ outcome }) => outcome === "lost").length >= MAX_LOST) {
      sink.recordLost(key, GIVEN_UP);
      return;
    }
    for (let tries = 1; ; tries += 1) {
      signal.throwIfAborted();
      const attempt = startAttempt(defaultWorkerName());
      sink.recordAttempt(key, attempt);
      const result = await runInto(sink, engine, job, signal).catch((error: unknown) => {
        sink.recordAttempt(key, { ...attempt, outcome: "handed-back" });
        throw error;
      });
      const message = environmentFault(result);
      if (message === undefined || tries === MAX_TRIES) {
        sink.recordResult(key, result, { ...attempt, outcome: "finished" });
        return;
      }
      sink.recordAttempt(key, { ...attempt, outcome: "retried", message });
      await sleep(backoffMs(this.firstBackoffMs, tries), undefined, { signal });
    }
  }
}

function runInto(
  sink: RunSink,
  engine: Engine,
  job: Job,
  signal: AbortSignal,
): Promise<ModelResult> {
  return runJob(engine, job, {
    signal,
    saveArtifact: (path) => sink.artifacts.addFile(path),
    onProgress: (progress) => sink.progress(job.model.key, progress),
  });
}
