import { Counter, collectDefaultMetrics, Gauge, Registry } from "prom-client";
import { BACKENDS, STATUSES, type Status } from "../protocol/vocabulary.js";
import { statusOf } from "../sweep/status.js";
import { type Service, workersOf } from "./service.js";

export class Metrics {
  private readonly registry = new Registry();
  readonly contentType: string = this.registry.contentType;

  private readonly results = new Counter({
    name: "tpucheck_results_total",
    help: "Model results that this service has stored since it started.",
    labelNames: ["status"],
    registers: [this.registry],
  });
  private readonly redisUp = this.gauge("redis_up", "1 while Redis answers.");
  private readonly workers = this.gauge("workers", "Workers online.", "backend");
  private readonly running = this.gauge("runs_running", "Runs under way.");
  private readonly pending = this.gauge("models_pending", "Models without a result in those runs.");
  private readonly models = this.gauge(
    "last_run_models",
    "Models in the newest complete run.",
    "backend",
    "status",
  );
  private readonly finished = this.gauge(
    "last_run_finished_seconds",
    "Unix time at which that run ended.",
    "backend",
  );

  constructor() {
    collectDefaultMetrics({ register: this.registry });
    for (const status of STATUSES) this.results.inc({ status }, 0);
  }

  countResult(status: Status): void {
    this.results.inc({ status });
  }

  async render(service: Service): Promise<string> {
    const { store, link } = service;
    const workers = await workersOf(service);
    this.redisUp.set(link && workers ? 1 : 0);

    const runs = store.listRuns();
    const running = runs
      .filter(({ state }) => state === "running")
      .map((run) => statusOf(store, run))
      .filter(({ state }) => state === "running");
    this.running.set(running.length);
    this.pending.set(0);
    for (const { plannedModels, counts } of running) {
      this.pending.inc(STATUSES.reduce((left, status) => left - counts[status], plannedModels));
    }

    for (const backend of BACKENDS) {
      const online = workers?.filter(({ conditions }) => conditions.backend === backend);
      this.workers.set({ backend }, online?.length ?? 0);
      const last = runs.find((run) => run.backend === backend && run.state === "complete");
      if (!last) continue;
      const counts = store.counts(last.id);
      for (const status of STATUSES) this.models.set({ backend, status }, counts[status]);
      this.finished.set({ backend }, Date.parse(last.finishedAt ?? last.startedAt) / 1000);
    }
    return this.registry.metrics();
  }

  private gauge(name: string, help: string, ...labelNames: string[]): Gauge {
    return new Gauge({ name: `tpucheck_${name}`, help, labelNames, registers: [this.registry] });
  }
}
