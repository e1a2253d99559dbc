import { statSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import type { Command } from "commander";
import { z } from "zod";
import { oneLine } from "../../lib/text.js";
import { messageOf, UsageError } from "../../protocol/errors.js";
import { redisAddress } from "../../queue/redis/address.js";
import type { BackendChoice } from "../../queue/work-queue.js";
import { requireWritableFolder } from "../../sweep/folders.js";
import type { RunOptions } from "../../sweep/options.js";
import { admitJob, type WorkerPolicy } from "../../sweep/worker-policy.js";
import type { CliContext } from "../context.js";
import {
  backendOption,
  dataOption,
  jobsOption,
  option,
  pythonOption,
  redisOption,
  withOption,
} from "../options.js";
import { numberOf } from "../values.js";

interface Flags extends WorkerPolicy, Pick<RunOptions, "redis" | "python" | "with" | "jobs"> {
  backend: BackendChoice;
  data: string;
  name?: string;
  lock: number;
  heartbeatFile?: string;
}

const FIRST_BACKOFF_MS = 10_000;

function requireUsable({ redis, data, allowLocalFiles }: Flags): string {
  if (redis === undefined) throw new UsageError("worker needs --redis URL, or TPUCHECK_REDIS_URL.");
  redisAddress(redis);
  requireWritableFolder("--data", data);
  if (allowLocalFiles && !statSync(allowLocalFiles, { throwIfNoEntry: false })?.isDirectory()) {
    throw new UsageError(`--allow-local-files takes a folder, and ${allowLocalFiles} is none.`);
  }
  return redis;
}

async function work(flags: Flags, context: CliContext): Promise<void> {
  const url = requireUsable(flags);
  const { openLocalChecker } = await import("../../sweep/open-queue.js");
  const { defaultWorkerName } = await import("../../queue/attempt.js");
  const { runWorker } = await import("../../queue/redis/worker.js");
  const log = (line: string): void => context.log(oneLine(line));
  const { heartbeatFile } = flags;

  const checker = await openLocalChecker(flags.backend, flags, context.log);
  await runWorker(
    {
      url,
      checker,
      name: flags.name ?? defaultWorkerName(),
      lockMs: Math.round(flags.lock * 1000),
      firstBackoffMs: FIRST_BACKOFF_MS,
      admit: (job) => admitJob(job, flags),
      log,
      onHeartbeat() {
        if (heartbeatFile) writeFile(heartbeatFile, "").catch((error) => log(messageOf(error)));
      },
    },
    context.signal,
  ).finally(() => checker.close());
}

export function register(program: Command, context: CliContext): void {
  const lock = numberOf(z.number().min(1).max(3600), "a number of seconds from 1 up");
  program
    .command("worker")
    .description("take jobs from Redis and run them on this machine")
    .addOption(redisOption("the Redis that holds the queue"))
    .addOption(backendOption())
    .addOption(jobsOption())
    .addOption(dataOption())
    .addOption(pythonOption())
    .addOption(withOption())
    .addOption(option("--name <name>", "shown in each attempt (default: host name and process id)"))
    .addOption(
      option("--lock <seconds>", "silence after which a job goes to another worker", lock).default(
        30,
      ),
    )
    .addOption(option("--heartbeat-file <file>", "touched while Redis answers, for health checks"))
    .addOption(
      option("--allow-local-files <dir>", "let jobs name models and inputs in this folder"),
    )
    .option("--allow-remote-code", "let jobs run code that comes with a model")
    .option("--allow-pickle", "let jobs load pickled weights")
    .action((flags: Flags) => work(flags, context));
}
