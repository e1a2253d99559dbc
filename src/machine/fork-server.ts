import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { closeSync, openSync, rmSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { socketPathIn } from "../lib/socket-path.js";
import { EnvironmentError } from "../protocol/errors.js";
import { type Fork, ForkServerEvent, RUNNER_PROTOCOL } from "../protocol/runner.js";
import type { Backend } from "../protocol/vocabulary.js";
import type { Toolchain } from "../toolchain/toolchain.js";
import { runnerEnvironment } from "./environment.js";
import type { Scratch } from "./scratch.js";
import { type Activity, activityOf } from "./threads.js";

const START_DEADLINE_MS = 600_000;
const STOP_DEADLINE_MS = 10_000;
const KEPT_STDERR_CHARACTERS = 4000;

export interface Exit {
  code: number | null;
  signal: string | null;
  outOfMemory: boolean;
  /** The fork server itself died, which says nothing about the model. */
  orphaned?: boolean;
}

export type ForkOptions = Omit<Fork, "version" | "type" | "id" | "socket" | "journal">;

/** Importing PyTorch's operator samples sets flags that would break models. */
export type Subjects = "models" | "operators";

export interface ForkServerOptions {
  subjects: Subjects;
  toolchain: Toolchain;
  backend: Backend | "auto";
  programs: string;
  scratch: Scratch;
}

export interface Slot {
  /** The runner connects here, so it must be listening by the time `start` is called. */
  socket: string;
  start(options: ForkOptions & { journal: string }): Promise<Exit>;
  kill(): void;
  /** For a rewriter that is stuck. The next runner gets a new one. */
  killRewriter(): void;
  activity(): Promise<Activity>;
}

type Ready = Extract<ForkServerEvent, { type: "ready" }>;

interface Child {
  pid?: number;
  onExit(exit: Exit): void;
}

/** The Python parent that has imported everything. It owns every runner, and ends with us. */
export class ForkServer {
  /** Its own, and removed when it ends. */
  readonly folder: string;
  private readonly descriptor: number;
  readonly startedMs = Date.now();
  readonly ready: Promise<Ready>;
  private readonly process: ChildProcessWithoutNullStreams;
  private readonly ended: Promise<void>;
  private readonly children = new Map<number, Child>();
  private nextId = 0;
  private stderr = "";
  private running = true;

  constructor({ toolchain, backend, programs, scratch, subjects }: ForkServerOptions) {
    this.folder = scratch.newFolder("server");
    this.descriptor = openSync(this.folder, "r");
    // -P keeps the user's working directory from shadowing a library. Detached, so that Ctrl-C
    // reaches the harness alone, and so that the server outlives a killed process group long
    // enough to end its runners.
    const args = ["-P", "-m", "tpucheck_runner", backend, this.folder, subjects];
    this.process = spawn(toolchain.python, args, {
      env: runnerEnvironment(toolchain, { scratch: scratch.root, programs }),
      detached: true,
    });
    // A broken pipe is reported through the exit.
    this.process.stdin.on("error", () => {});
    this.process.stderr.setEncoding("utf8").on("data", (text: string) => this.note(text));
    this.ended = new Promise<void>((resolve) => {
      this.process.on("error", (error) => this.note(error.message));
      this.process.on("exit", () => this.abandonChildren());
      this.process.on("close", () => resolve());
    }).then(() => {
      rmSync(this.folder, { recursive: true, force: true });
      closeSync(this.descriptor);
    });
    this.ready = this.listen();
  }

  get alive(): boolean {
    return this.running;
  }

  allocate(): Slot {
    const id = this.nextId++;
    const name = `${id}.socket`;
    const socket = join(this.folder, name);
    return {
      socket: socketPathIn(this.descriptor, name),
      start: (options) =>
        new Promise((onExit) => {
          this.children.set(id, { onExit });
          if (this.running) this.send({ type: "fork", id, socket, ...options });
          else this.abandonChildren();
        }),
      kill: () => this.send({ type: "kill", id }),
      killRewriter: () => this.send({ type: "killRewriter" }),
      activity: async () => {
        const pid = this.children.get(id)?.pid;
        return pid === undefined ? "itself" : activityOf(pid);
      },
    };
  }

  async close(): Promise<void> {
    this.process.stdin.end();
    this.process.kill("SIGTERM");
    const deadline = setTimeout(() => this.process.kill("SIGKILL"), STOP_DEADLINE_MS);
    await this.ended;
    clearTimeout(deadline);
  }

  private listen(): Promise<Ready> {
    return new Promise((resolve, reject) => {
      const deadline = setTimeout(() => this.process.kill("SIGKILL"), START_DEADLINE_MS);
      void this.ended.then(() => {
        clearTimeout(deadline);
        const cause = this.stderr.trim().split("\n").at(-1) || "it ended without a word";
        reject(new EnvironmentError(`The runner cannot start: ${cause}`));
      });
      createInterface({ input: this.process.stdout }).on("line", (line) => {
        const event = this.parse(line);
        if (event?.type === "ready") {
          clearTimeout(deadline);
          resolve(event);
        } else if (event) {
          this.onChildEvent(event);
        }
      });
    });
  }

  /** Anything else is a print from Python's own start-up, before the server claimed the stream. */
  private parse(line: string): ForkServerEvent | undefined {
    try {
      return ForkServerEvent.parse(JSON.parse(line));
    } catch {
      this.note(`${line}\n`);
      return undefined;
    }
  }

  private onChildEvent(event: Exclude<ForkServerEvent, { type: "ready" }>): void {
    const child = this.children.get(event.id);
    if (!child) return;
    if (event.type === "forked") {
      child.pid = event.pid;
      return;
    }
    this.children.delete(event.id);
    child.onExit(event);
  }

  private abandonChildren(): void {
    this.running = false;
    for (const { pid, onExit } of this.children.values()) {
      try {
        if (pid !== undefined) process.kill(-pid, "SIGKILL");
      } catch {
        // The group went with the server, as it should.
      }
      onExit({ code: null, signal: null, outOfMemory: false, orphaned: true });
    }
    this.children.clear();
  }

  private send(command: object): void {
    this.process.stdin.write(`${JSON.stringify({ version: RUNNER_PROTOCOL, ...command })}\n`);
  }

  private note(text: string): void {
    this.stderr = (this.stderr + text).slice(-KEPT_STDERR_CHARACTERS);
  }
}
