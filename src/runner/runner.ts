import { once } from "node:events";
import { statSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { createInterface } from "node:readline";
import { messageOf } from "../protocol/errors.js";
import {
  Replies,
  type Reply,
  type Requests,
  RUNNER_PROTOCOL,
  RunnerEvent,
} from "../protocol/runner.js";
import type { Reason, Stage } from "../protocol/vocabulary.js";
import type { Exit, ForkOptions, ForkServer, Slot } from "./fork-server.js";
import { logTail } from "./log-tail.js";

const LONGEST_TIMER_MS = 2 ** 31 - 1;

interface Cause {
  reason: Reason;
  message: string;
  signal?: string;
}

/** What went wrong with one request. Whose fault that is depends on what was asked. */
export class RunnerFailure extends Error {
  override readonly name = "RunnerFailure";
  readonly reason: Reason;
  readonly signal?: string;

  constructor(
    cause: Cause,
    readonly stage: Stage,
    readonly logTail: string,
  ) {
    super(cause.message);
    this.reason = cause.reason;
    this.signal = cause.signal;
  }
}

export interface RequestOptions {
  /** Until the runner reports another. */
  stage: Stage;
  timeoutSeconds: number;
}

interface Pending extends RequestOptions {
  timer?: NodeJS.Timeout;
  settle(outcome: { value: unknown } | Cause): void;
}

/** One forked Python process, which answers one request at a time. */
export class Runner {
  private pending?: Pending;
  private death?: Cause;
  /** Set when we end the process ourselves, since the exit would then only say SIGKILL. */
  private killedFor?: Cause;
  private readonly exited: Promise<void>;

  private constructor(
    private readonly connection: Promise<Socket>,
    exit: Promise<Exit>,
    private readonly slot: Slot,
    private readonly log: string,
    private readonly abort: AbortSignal,
  ) {
    abort.addEventListener("abort", slot.kill);
    void connection.then((socket) => {
      // A broken connection is reported through the exit, which knows the signal.
      socket.on("error", () => {});
      createInterface({ input: socket })
        .on("line", (line) => this.onLine(line))
        .on("error", () => {});
    });
    this.exited = exit.then((how) => {
      abort.removeEventListener("abort", slot.kill);
      void connection.then((socket) => socket.destroy());
      this.death = this.killedFor ?? causeOfExit(how);
      this.pending?.settle(this.death);
    });
  }

  static async start(
    server: ForkServer,
    options: ForkOptions,
    abort: AbortSignal,
  ): Promise<Runner> {
    abort.throwIfAborted();
    const slot = server.allocate();
    const listener = createServer().listen(slot.socket);
    await once(listener, "listening");
    const connection = new Promise<Socket>((resolve) => listener.once("connection", resolve));
    const exit = slot.start(options);
    void Promise.race([connection, exit]).then(() => listener.close());
    return new Runner(connection, exit, slot, options.log, abort);
  }

  get alive(): boolean {
    return this.death === undefined && this.killedFor === undefined;
  }

  /** Rejects with a RunnerFailure, or with the reason of an abort. */
  async request<Type extends keyof Requests>(
    type: Type,
    body: Requests[Type],
    options: RequestOptions,
  ): Promise<Reply<Type>> {
    this.abort.throwIfAborted();
    const logOffset = statSync(this.log, { throwIfNoEntry: false })?.size ?? 0;
    const pending: Pending = { ...options, settle: () => {} };
    const outcome = await new Promise<{ value: unknown } | Cause>((settle) => {
      if (this.death) return settle(this.death);
      this.pending = Object.assign(pending, { settle });
      const line = JSON.stringify({ version: RUNNER_PROTOCOL, request: { type, ...body } });
      void this.connection.then((socket) => socket.write(`${line}\n`));
    });
    clearTimeout(pending.timer);
    this.pending = undefined;
    this.abort.throwIfAborted();

    const reply = "value" in outcome ? Replies[type].safeParse(outcome.value) : undefined;
    if (reply?.success) return reply.data as Reply<Type>;
    const cause = "value" in outcome ? malformed(reply?.error) : outcome;
    throw new RunnerFailure(cause, pending.stage, await logTail(this.log, logOffset));
  }

  /** Resolves once the process, and all that it started, has ended. */
  stop(): Promise<void> {
    this.end({ reason: "environment", message: "The runner was stopped." });
    return this.exited;
  }

  private end(cause: Cause): void {
    if (!this.alive) return;
    this.killedFor = cause;
    this.slot.kill();
  }

  private onLine(line: string): void {
    const { pending } = this;
    if (!pending || !this.alive) return;
    try {
      const event = RunnerEvent.parse(JSON.parse(line));
      if (event.type === "started") this.restartClock(pending);
      else if (event.type === "stage") pending.stage = event.stage;
      else pending.settle(event.type === "reply" ? { value: event.value } : event);
    } catch (error) {
      this.end(malformed(error));
    }
  }

  private restartClock(pending: Pending): void {
    clearTimeout(pending.timer);
    const expire = async (): Promise<void> => {
      const { timer } = pending;
      const slowPlugin = await this.slot.waitsForCpuPlugin();
      if (this.pending === pending && pending.timer === timer)
        this.end(overdue(pending, slowPlugin));
    };
    pending.timer = setTimeout(expire, Math.min(pending.timeoutSeconds * 1000, LONGEST_TIMER_MS));
  }
}

/** What takes a TPU a moment can take the CPU plugin hours, which is no fault of TorchTPU's. */
function overdue({ timeoutSeconds, stage }: Pending, slowPlugin: boolean): Cause {
  const message = slowPlugin
    ? `OpenXLA's CPU plugin was still at work after ${timeoutSeconds} s. --timeout gives it longer.`
    : `No result after ${timeoutSeconds} s, in the ${stage} stage.`;
  return { reason: slowPlugin ? "backend-limit" : "timeout", message, signal: "SIGKILL" };
}

function malformed(error: unknown): Cause {
  const detail = messageOf(error).replace(/\s+/g, " ").slice(0, 300);
  return { reason: "environment", message: `The runner sent a malformed message: ${detail}` };
}

function causeOfExit({ code, signal, outOfMemory, orphaned }: Exit): Cause {
  if (orphaned) return { reason: "environment", message: "The runners' parent process died." };
  if (!signal) return { reason: "crash", message: `The runner exited with code ${code}.` };
  if (outOfMemory)
    return { reason: "out-of-memory", message: "The runner ran out of memory.", signal };
  return { reason: "crash", message: `The runner was killed by ${signal}.`, signal };
}
