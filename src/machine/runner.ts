import { once } from "node:events";
import { mkdtempSync, statSync } from "node:fs";
import { createServer, type Socket } from "node:net";
import { createInterface } from "node:readline";
import { messageOf } from "../protocol/errors.js";
import type { Incident } from "../protocol/facts.js";
import {
  Replies,
  type Reply,
  type Requests,
  RUNNER_PROTOCOL,
  RunnerEvent,
} from "../protocol/runner.js";
import type { Backend, Stage } from "../protocol/vocabulary.js";
import { RunnerFailure } from "./failure.js";
import type { Exit, ForkOptions, ForkServer, Slot } from "./fork-server.js";
import { Journal } from "./journal.js";
import { logTail } from "./log-tail.js";

const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** A short --timeout is meant for TorchTPU, and says nothing of how long our rewriter may take. */
const SHORTEST_REWRITER_TIMEOUT_MS = 30_000;
/** Programs that still arrive in this last share of the time show slow progress, and no hang. */
const RECENT_SHARE = 0.1;
const MS_BETWEEN_LOOKS = 100;

export const STOPPED: Incident = { kind: "harness", message: "The runner was stopped." };

export interface RequestOptions {
  /** Until the runner reports another. */
  stage: Stage;
  timeoutSeconds: number;
  /** The runner has the machine, and its clock has started. */
  onStarted?(): void;
}

interface Pending extends RequestOptions {
  timer?: NodeJS.Timeout;
  settle(outcome: { value: unknown } | Incident): void;
}

/** One forked Python process, which answers one request at a time. */
export class Runner {
  private pending?: Pending;
  private death?: Incident;
  /** Set when we end the process ourselves, since the exit would then only say SIGKILL. */
  private killedFor?: Incident;
  /** Resolves once the process, and all that it started, has ended. */
  readonly exited: Promise<void>;

  private constructor(
    private readonly connection: Promise<Socket>,
    exit: Promise<Exit>,
    private readonly slot: Slot,
    private readonly log: string,
    private readonly journal: Journal,
    private readonly backend: Backend,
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
      this.death = this.killedFor ?? incidentOf(how);
      this.pending?.settle(this.death);
    });
  }

  static async start(
    server: ForkServer,
    options: ForkOptions,
    abort: AbortSignal,
  ): Promise<Runner> {
    abort.throwIfAborted();
    const offered = (await server.ready).backend;
    const backend = options.role === "emulated" ? "cpu" : offered;
    const journal = new Journal(mkdtempSync(`${options.log}-`));
    const slot = server.allocate();
    const listener = createServer().listen(slot.socket);
    await once(listener, "listening");
    const connection = new Promise<Socket>((resolve) => listener.once("connection", resolve));
    const exit = slot.start({ ...options, journal: journal.folder });
    void Promise.race([connection, exit]).then(() => listener.close());
    return new Runner(connection, exit, slot, options.log, journal, backend, abort);
  }

  get alive(): boolean {
    return this.death === undefined && this.killedFor === undefined;
  }

  get working(): boolean {
    return this.pending !== undefined;
  }

  get waitsForRewriter(): boolean {
    return this.journal.read().waitsForRewriter;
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
    const outcome = await new Promise<{ value: unknown } | Incident>((settle) => {
      if (this.death) return settle(this.death);
      this.pending = Object.assign(pending, { settle });
      const line = JSON.stringify({ version: RUNNER_PROTOCOL, request: { type, ...body } });
      void this.connection.then((socket) => socket.write(`${line}\n`));
    });
    clearTimeout(pending.timer);
    this.pending = undefined;
    this.abort.throwIfAborted();

    const bridge = this.journal.read().facts;
    this.journal.turnPage();
    const reply = "value" in outcome ? Replies[type].safeParse(outcome.value) : undefined;
    const refused =
      bridge.rewriterBroke ??
      bridge.invalidProgram ??
      bridge.untranslatable ??
      bridge.pluginRefused;
    if (reply?.success && !refused) return reply.data as Reply<Type>;
    const answered: Incident = reply?.error ? malformed(reply.error) : { kind: "unnoticed" };
    const incident = "value" in outcome ? answered : outcome;
    const facts = { backend: this.backend, stage: pending.stage, incident, bridge };
    throw new RunnerFailure(facts, await logTail(this.log, logOffset), this.journal.programs());
  }

  end(incident: Incident): void {
    if (!this.alive) return;
    this.killedFor = incident;
    this.slot.kill();
  }

  private onLine(line: string): void {
    const { pending } = this;
    if (!pending || !this.alive) return;
    try {
      const event = RunnerEvent.parse(JSON.parse(line));
      if (event.type === "started") this.restartClock(pending);
      else if (event.type === "stage") pending.stage = event.stage;
      else
        pending.settle(
          event.type === "reply"
            ? { value: event.value }
            : { kind: "raised", exception: event.exception },
        );
    } catch (error) {
      this.end(malformed(error));
    }
  }

  /** Time spent waiting for our rewriter has a clock of its own. */
  private restartClock(pending: Pending): void {
    pending.onStarted?.();
    const [startedMs, seconds] = [Date.now(), pending.timeoutSeconds];
    const allowedMs = seconds * 1000;
    const rewriterAllowedMs = Math.max(allowedMs, SHORTEST_REWRITER_TIMEOUT_MS);
    const wait = (ms: number): void => {
      clearTimeout(pending.timer);
      pending.timer = setTimeout(expire, Math.min(ms, LONGEST_TIMER_MS));
    };
    const expire = async (): Promise<void> => {
      const { timer } = pending;
      const { rewriterMs, waitsForRewriter, lastProgramAtMs } = this.journal.read();
      const leftMs = allowedMs - (Date.now() - startedMs - rewriterMs);
      if (waitsForRewriter && rewriterMs > rewriterAllowedMs) {
        this.end({ kind: "overdue", seconds, waitingFor: "rewriter" });
        this.slot.killRewriter();
      } else if (leftMs > 0 || waitsForRewriter) {
        wait(Math.max(leftMs, MS_BETWEEN_LOOKS));
      } else {
        const progressing = Date.now() - lastProgramAtMs < RECENT_SHARE * allowedMs;
        const activity = await this.slot.activity();
        const waitingFor = activity === "itself" && progressing ? "plugin" : activity;
        if (this.pending === pending && pending.timer === timer)
          this.end({ kind: "overdue", seconds, waitingFor });
      }
    };
    wait(allowedMs);
  }
}

function malformed(error: unknown): Incident {
  const detail = messageOf(error).replace(/\s+/g, " ").slice(0, 300);
  return { kind: "harness", message: `The runner sent a malformed message: ${detail}` };
}

function incidentOf({ code, signal, outOfMemory, orphaned }: Exit): Incident {
  if (orphaned) return { kind: "harness", message: "The runners' parent process died." };
  return { kind: "died", code, signal, outOfMemory };
}
