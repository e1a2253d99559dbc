/** The product's own worker, or its local coordinator, as a process around the scripted checker. */
import { Pool } from "../../src/queue/pool.js";
import { runWorker } from "../../src/queue/redis/worker.js";
import { Store } from "../../src/store/store.js";
import { coordinate } from "../../src/sweep/coordinator.js";
import { admitJob } from "../../src/sweep/worker-policy.js";
import { type Script, scriptedChecker } from "./scripted-checker.js";

export interface ProcessScript extends Script {
  /** Be a worker on this Redis. Without it, coordinate the newest run of the folder's store. */
  url?: string;
  lockMs?: number;
  refuseLocalFiles?: boolean;
}

const script: ProcessScript = JSON.parse(process.argv[2] ?? "");
const { url, folder, name = "worker", lockMs = 30_000 } = script;
const checker = scriptedChecker(script);
const stop = new AbortController();
process.on("SIGTERM", () => stop.abort());

if (url) {
  const policy = script.refuseLocalFiles ? {} : { allowLocalFiles: folder };
  await runWorker(
    {
      url,
      name,
      checker,
      lockMs,
      firstBackoffMs: 100,
      admit: (job) => admitJob(job, policy),
      log: console.error,
    },
    stop.signal,
  );
} else {
  const store = Store.open(`${folder}/.tpucheck`);
  const queue = new Pool(async () => checker);
  await coordinate(store.resolveRun().id, { store, queue, known: [], signal: stop.signal });
}
