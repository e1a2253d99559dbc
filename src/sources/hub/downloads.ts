import type { Job, ModelSpec } from "../../protocol/job.js";
import { type LocalModel, type MaterializeContext, materialize } from "./materialize.js";

interface Early {
  model: Promise<LocalModel>;
  stop: AbortController;
  /** The job, once it has begun. */
  listener: Pick<MaterializeContext, "onProgress">;
}

const keyOf = ({ runId, subject }: Job): string => `${runId} ${subject.key}`;

/** Fetches models for jobs, and can start on one before its turn. */
export class Downloads {
  private readonly early = new Map<string, Early>();

  /** Local files are left until their turn, since they may still change. */
  startEarly(job: Job<ModelSpec>): void {
    if (job.subject.source.kind !== "hub" || this.early.has(keyOf(job))) return;
    const stop = new AbortController();
    const listener: Early["listener"] = { onProgress() {} };
    const model = materialize(job.subject, job.settings, {
      signal: stop.signal,
      onProgress: (detail) => listener.onProgress(detail),
    });
    // The job hears of a failure when it takes the model.
    model.catch(() => {});
    this.early.set(keyOf(job), { model, stop, listener });
  }

  async take(job: Job<ModelSpec>, context: MaterializeContext): Promise<LocalModel> {
    const { signal, onProgress } = context;
    signal.throwIfAborted();
    const early = this.early.get(keyOf(job));
    if (!early) return materialize(job.subject, job.settings, context);
    this.early.delete(keyOf(job));
    early.listener.onProgress = onProgress;
    const abort = (): void => early.stop.abort(signal.reason);
    signal.addEventListener("abort", abort);
    return early.model.finally(() => signal.removeEventListener("abort", abort));
  }

  /** Stops, and lets go of, whatever no job took. */
  async close(): Promise<void> {
    const untaken = [...this.early.values()];
    this.early.clear();
    for (const { stop } of untaken) stop.abort();
    await Promise.allSettled(untaken.map(async ({ model }) => (await model).release()));
  }
}
