import { z } from "zod";
import { UsageError } from "../protocol/errors.js";
import { Result, Run } from "../protocol/results.js";
import { Backend, Reason, Status } from "../protocol/vocabulary.js";
import { parseOptions, RunRequest } from "../sweep/options.js";
import { planRun } from "../sweep/plan.js";
import { ProgressSnapshot } from "../sweep/progress.js";
import { isResumable, RunStatus, statusOf } from "../sweep/status.js";
import { HttpError } from "./http-error.js";
import { findRun, type Service, workersOf } from "./service.js";
import type { Sweeps } from "./sweeps.js";

interface Call {
  service: Service;
  /** The `{id}` in the path. */
  id: string;
  /** A GET's query, or a POST's body, not yet validated. */
  input: unknown;
}

/** One entry gives both the handler and its part of the OpenAPI document. */
export interface Route {
  method: "get" | "post";
  path: string;
  summary: string;
  input?: z.ZodObject;
  status: number;
  output: z.ZodType;
  handle(call: Call): unknown;
}

/** A request should not hang for a worker, as a schedule may. */
const SUBMIT_PATIENCE_SECONDS = 3;

const limit = (initial: number): z.ZodType<number> =>
  z.coerce.number().int().min(1).max(1000).default(initial);

const RunsQuery = z.strictObject({ limit: limit(100) });
const ModelQuery = z.strictObject({ model: z.string().min(1) });
const HistoryQuery = ModelQuery.extend({ limit: limit(30) });

const Verdict = z.object({ status: Status, reason: Reason.optional() });
const RunDetail = Run.extend({ ...RunStatus.shape, progress: ProgressSnapshot.optional() });
const HistoryEntry = Verdict.extend({
  runId: z.string(),
  startedAt: z.iso.datetime(),
  backend: Backend,
  revision: z.string().optional(),
  timings: z.record(z.string(), z.object({ medianMs: z.number(), spreadMs: z.number() })),
});
const WorkerSummary = z.object({
  name: z.string(),
  backend: Backend,
  concurrency: z.int(),
  models: z.array(z.string()),
});

function detail(service: Service, id: string): z.infer<typeof RunDetail> {
  const run = findRun(service, id);
  return { ...run, ...statusOf(service.store, run), progress: service.sweeps?.progress(run.id) };
}

function sweepsOf({ sweeps }: Service): Sweeps {
  if (!sweeps) throw new HttpError(503, "This service has no queue: start it with --redis.");
  return sweeps;
}

async function submit({ service, input }: Call): Promise<unknown> {
  const request = parseOptions(RunRequest, input, "body");
  const sweeps = sweepsOf(service);
  const local = new UsageError("Over the network, a model is a Hub id or arch:TYPE.");
  // Refused before anything looks at the disk, whose answer would show which files exist.
  if (request.models?.some((name) => /^\s*[./~]|\.\.|\.(py|pt2)(:|$)/.test(name))) throw local;
  const plan = await planRun({ ...request, data: service.store.dataDir }, service.log);
  if (plan.models.some(({ source }) => "path" in source)) throw local;
  const { backend = "auto" } = request;
  const run = await sweeps.submit(
    { ...plan, submittedBy: "api" },
    backend,
    SUBMIT_PATIENCE_SECONDS,
  );
  return detail(service, run.id);
}

async function cancel({ service, id }: Call): Promise<unknown> {
  const run = findRun(service, id);
  if (await sweepsOf(service).cancel(run.id)) return detail(service, run.id);
  throw new HttpError(409, "This service is not running that run.");
}

function resume({ service, id }: Call): unknown {
  const run = statusOf(service.store, findRun(service, id));
  if (run.state === "running" || !isResumable(service.store, run)) {
    throw new HttpError(409, `The run is ${run.state}.`);
  }
  sweepsOf(service).resume(run.id);
  return detail(service, run.id);
}

function result({ service, id, input }: Call): unknown {
  const { model } = parseOptions(ModelQuery, input, "query");
  const found = service.store.result(findRun(service, id).id, model);
  if (!found) throw new HttpError(404, "The run has no result for that model.");
  return found;
}

async function workers({ service }: Call): Promise<unknown> {
  const records = await workersOf(service);
  if (!records) throw new HttpError(503, "Redis does not answer.");
  return records.map(({ name, concurrency, conditions, activities }) => ({
    name,
    backend: conditions.backend,
    concurrency,
    models: activities.map(({ key }) => key),
  }));
}

export const ROUTES: readonly Route[] = [
  {
    method: "get",
    path: "/api/runs",
    summary: "The stored runs, newest first",
    input: RunsQuery,
    status: 200,
    output: z.array(RunStatus),
    handle: ({ service: { store }, input }) =>
      store
        .listRuns()
        .slice(0, parseOptions(RunsQuery, input, "query").limit)
        .map((run) => statusOf(store, run)),
  },
  {
    method: "post",
    path: "/api/runs",
    summary: "Start a run",
    input: RunRequest,
    status: 202,
    output: RunDetail,
    handle: submit,
  },
  {
    method: "get",
    path: "/api/runs/{id}",
    summary: "A run's state, counts, conditions and live progress",
    status: 200,
    output: RunDetail,
    handle: ({ service, id }) => detail(service, id),
  },
  {
    method: "post",
    path: "/api/runs/{id}/cancel",
    summary: "Stop a run, keeping what is done",
    status: 200,
    output: RunDetail,
    handle: cancel,
  },
  {
    method: "post",
    path: "/api/runs/{id}/resume",
    summary: "Finish a run that is partial or interrupted, or lost models",
    status: 202,
    output: RunDetail,
    handle: resume,
  },
  {
    method: "get",
    path: "/api/runs/{id}/models",
    summary: "The verdict on each model that has one",
    status: 200,
    output: z.array(Verdict.extend({ key: z.string() })),
    handle: ({ service, id }) => service.store.summaries(findRun(service, id).id),
  },
  {
    method: "get",
    path: "/api/runs/{id}/result",
    summary: "One model's whole result",
    input: ModelQuery,
    status: 200,
    output: Result,
    handle: result,
  },
  {
    method: "get",
    path: "/api/history",
    summary: "One model over all runs, newest first",
    input: HistoryQuery,
    status: 200,
    output: z.array(HistoryEntry),
    handle({ service, input }) {
      const query = parseOptions(HistoryQuery, input, "query");
      return service.store.history(query.model, query.limit);
    },
  },
  {
    method: "get",
    path: "/api/workers",
    summary: "The workers that are online",
    status: 200,
    output: z.array(WorkerSummary),
    handle: workers,
  },
];
