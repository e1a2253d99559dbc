import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { type AddressInfo, isIPv6 } from "node:net";
import { loadKnownFailures } from "../expectations/known-failures.js";
import { plural } from "../lib/text.js";
import { EnvironmentError, messageOf, UsageError } from "../protocol/errors.js";
import { redisAddress } from "../queue/redis/address.js";
import { Link } from "../queue/redis/link.js";
import { Store } from "../store/store.js";
import type { Schedule } from "../sweep/config.js";
import { requireWritableFolder } from "../sweep/folders.js";
import { planRun } from "../sweep/plan.js";
import { prune } from "../sweep/retention.js";
import { statusOf } from "../sweep/status.js";
import { createApp } from "./app.js";
import { Metrics } from "./metrics.js";
import { requireValidSchedule, Scheduler } from "./schedules.js";
import { isLoopback } from "./security.js";
import type { Service } from "./service.js";
import { Sweeps } from "./sweeps.js";

export interface ServeSettings {
  data: string;
  host: string;
  port: number;
  allowHost?: string[];
  token?: string;
  redis?: string;
  wait: number;
  knownFailures?: string;
  keepDays?: number;
  schedules: Schedule[];
}

type Log = (line: string) => void;

const MIN_TOKEN_LENGTH = 16;
const PRUNE_EVERY_MS = 3600 * 1000;

async function requireUsable({ data, redis, token, schedules }: ServeSettings): Promise<void> {
  requireWritableFolder("--data", data);
  if (redis !== undefined) redisAddress(redis);
  if (token && (token.length < MIN_TOKEN_LENGTH || !/^[!-~]+$/.test(token))) {
    throw new UsageError(
      `TPUCHECK_TOKEN must be ${MIN_TOKEN_LENGTH} or more ASCII characters, without spaces.`,
    );
  }
  for (const schedule of schedules) await requireValidSchedule(schedule);
}

async function listen(server: Server, { host, port }: ServeSettings, log: Log): Promise<void> {
  try {
    await once(server.listen(port, host), "listening");
  } catch (cause) {
    throw new EnvironmentError(`Cannot listen on ${host}:${port}: ${messageOf(cause)}`, { cause });
  }
  const bound = server.address() as AddressInfo;
  const name = isIPv6(bound.address) ? `[${bound.address}]` : bound.address;
  log(`Serving on http://${name}:${bound.port}/`);
  if (!isLoopback(bound.address)) log("Anyone who reaches this port can read every report.");
}

function startSchedules(
  service: Service,
  { schedules, wait }: ServeSettings,
): Scheduler | undefined {
  const { store, link, sweeps, log } = service;
  if (!link || !sweeps) {
    if (schedules.length > 0) log("The schedules are off, since they need --redis.");
    return undefined;
  }
  const origin = ({ name }: Schedule): string => `schedule ${name}`;
  return new Scheduler(link, {
    schedules,
    log,
    isRunning: (schedule) =>
      store
        .listRuns()
        .filter((run) => run.submittedBy === origin(schedule) && run.state === "running")
        .some((run) => statusOf(store, run).state === "running"),
    async start(schedule) {
      const plan = await planRun({ ...schedule.run, data: store.dataDir }, log);
      const { backend = "auto" } = schedule.run;
      await sweeps.submit({ ...plan, submittedBy: origin(schedule) }, backend, wait);
    },
  });
}

function startPruning({ store, log }: Service, keepDays: number): NodeJS.Timeout {
  const turn = (): Promise<void> =>
    prune(store, keepDays).then(
      (removed) => (removed > 0 ? log(`Pruned ${plural(removed, "artifact")}.`) : undefined),
      (error: unknown) => log(`Cannot prune the store: ${messageOf(error)}`),
    );
  void turn();
  return setInterval(turn, PRUNE_EVERY_MS);
}

/** Serves until `signal` aborts. */
export async function serve(settings: ServeSettings, log: Log, signal: AbortSignal): Promise<void> {
  await requireUsable(settings);
  const known = loadKnownFailures(settings.knownFailures);
  const { redis: url, wait: waitSeconds, token, keepDays } = settings;
  const store = Store.open(settings.data);
  const metrics = new Metrics();
  const service: Service = { store, log };
  if (url !== undefined) {
    service.link = new Link(url, log);
    service.sweeps = new Sweeps({
      store,
      url,
      waitSeconds,
      known,
      log,
      onResult: ({ status }) => metrics.countResult(status),
    });
  }
  const allowedHosts = [settings.host, ...(settings.allowHost ?? [])];
  const server = createServer(createApp(service, metrics, { token, allowedHosts }));
  let scheduler: Scheduler | undefined;
  let pruning: NodeJS.Timeout | undefined;
  try {
    await listen(server, settings, log);
    service.sweeps?.resumeAbandoned();
    scheduler = startSchedules(service, settings);
    if (keepDays !== undefined) pruning = startPruning(service, keepDays);
    if (!signal.aborted) await once(signal, "abort");
  } finally {
    clearInterval(pruning);
    server.close().closeAllConnections();
    await scheduler?.close();
    await service.sweeps?.close();
    service.link?.close();
    store.close();
  }
}
