import type { KnownFailure } from "../expectations/known-failures.js";
import { messageOf } from "../protocol/errors.js";
import type { Result, Run } from "../protocol/results.js";
import { RedisQueue } from "../queue/redis/redis-queue.js";
import { type BackendChoice, Detached } from "../queue/work-queue.js";
import type { Store } from "../store/store.js";
import { coordinate, createRun, type RunPlan } from "../sweep/coordinator.js";
import type { Progress, ProgressSnapshot } from "../sweep/progress.js";
import { statusOf } from "../sweep/status.js";

export interface SweepOptions {
  store: Store;
  url: string;
  waitSeconds: number;
  known: KnownFailure[];
  log(line: string): void;
  onResult(result: Result): void;
}

interface Sweep {
  controller: AbortController;
  progress?: Progress;
  done?: Promise<void>;
}

/** The runs that this service coordinates. */
export class Sweeps {
  private readonly active = new Map<string, Sweep>();
  private readonly leaving = new AbortController();

  constructor(private readonly options: SweepOptions) {}

  /** Resolves once the run is stored, which needs a worker within `patienceSeconds`. */
  async submit(plan: RunPlan, backend: BackendChoice, patienceSeconds: number): Promise<Run> {
    const { signal } = this.leaving;
    const queue = new RedisQueue({ ...this.options, waitSeconds: patienceSeconds });
    const conditions = await queue.offer(backend, signal).finally(() => queue.close());
    signal.throwIfAborted();
    const run = createRun(this.options.store, plan, conditions);
    this.resume(run.id);
    return run;
  }

  resume(id: string): void {
    const sweep: Sweep = { controller: new AbortController() };
    this.active.set(id, sweep);
    sweep.done = this.see(id, sweep).finally(() => this.active.delete(id));
  }

  /** Takes up the runs that an earlier `serve` on this store left behind. */
  resumeAbandoned(): void {
    const { store } = this.options;
    for (const run of store.listRuns()) {
      if (run.submittedBy && statusOf(store, run).state === "interrupted") this.resume(run.id);
    }
  }

  /** False when the run is not one of ours. */
  async cancel(id: string): Promise<boolean> {
    const sweep = this.active.get(id);
    sweep?.controller.abort(new Error("It was cancelled."));
    await sweep?.done;
    return sweep !== undefined;
  }

  progress(id: string): ProgressSnapshot | undefined {
    return this.active.get(id)?.progress?.snapshot();
  }

  /** Workers carry on, and their results wait in Redis for the next `serve`. */
  async close(): Promise<void> {
    this.leaving.abort(new Detached("The service is stopping."));
    const sweeps = [...this.active.values()];
    for (const { controller } of sweeps) controller.abort(this.leaving.signal.reason);
    await Promise.all(sweeps.map(({ done }) => done));
  }

  private async see(id: string, sweep: Sweep): Promise<void> {
    const { log } = this.options;
    const queue = new RedisQueue(this.options);
    try {
      const { run, interruption } = await coordinate(id, {
        ...this.options,
        queue,
        signal: sweep.controller.signal,
        onStart({ selection }, progress) {
          sweep.progress = progress;
          log(`Run ${id} is under way: ${selection}.`);
        },
      });
      log(`Run ${id} is ${run.state}. ${interruption ? messageOf(interruption) : ""}`);
    } catch (error) {
      log(`Run ${id} cannot go on: ${messageOf(error)}`);
    } finally {
      await queue.close();
    }
  }
}
