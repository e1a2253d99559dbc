import { z } from "zod";
import { hashText } from "../../lib/hash.js";
import { Conditions } from "../../protocol/conditions.js";
import { Job } from "../../protocol/job.js";
import { Attempt } from "../../protocol/results.js";
import { Sha256, Stage } from "../../protocol/vocabulary.js";
import { fingerprint } from "../compatibility.js";

/** Raise it when a message changes shape. A coordinator sees only workers that share it. */
export const WIRE_VERSION = 2;

const Name = z.string().regex(/^[\w-]{1,100}$/);

/** The data of a BullMQ job. */
export const Task = z.object({ runId: Name, channel: Name, job: Job });
export type Task = z.infer<typeof Task>;

/** What workers tell a coordinator, in order. */
export const RunEvent = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("attempt"),
    key: z.string(),
    attempt: Attempt,
    /** Of a model that now waits for its timings. A coordinator may ignore it. */
    verdict: z.unknown().optional(),
  }),
  z.object({ type: z.literal("artifact"), sha256: Sha256, chunks: z.int().nonnegative() }),
  /** The coordinator verifies the result itself, so that a bad one still ends its model. */
  z.object({ type: z.literal("result"), key: z.string(), attempt: Attempt, result: z.unknown() }),
]);
export type RunEvent = z.infer<typeof RunEvent>;

export const Activity = z.object({
  runId: z.string(),
  key: z.string(),
  progress: z.object({
    stage: Stage,
    detail: z.string(),
    cellsDone: z.int(),
    timed: z.number().optional(),
  }),
});
export type Activity = z.infer<typeof Activity>;

export const WorkerRecord = z.object({
  version: z.literal(WIRE_VERSION),
  name: z.string(),
  concurrency: z.int().positive(),
  conditions: Conditions,
  activities: z.array(Activity),
});
export type WorkerRecord = z.infer<typeof WorkerRecord>;

export function parseMessage<T>(
  schema: z.ZodType<T>,
  json: string | null | undefined,
): T | undefined {
  try {
    return schema.parse(JSON.parse(json ?? ""));
  } catch {
    return undefined;
  }
}

/** Each set of versions has its own queue, so a worker cannot take a job meant for others. */
export function queueName(conditions: Conditions): string {
  return `jobs-${WIRE_VERSION}-${conditions.backend}-${fingerprint(conditions)}`;
}

export function taskId(channel: string, key: string): string {
  return `${channel}-${hashText(key).slice(0, 24)}`;
}
