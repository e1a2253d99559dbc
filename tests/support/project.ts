// Imports no test framework, so that Vitest and Playwright Test can share it.
import { type ChildProcess, spawn } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const BIN = fileURLToPath(new URL("../../bin/tpucheck.js", import.meta.url));

type Environment = Record<string, string | undefined>;

export interface Ended {
  /** Null when a signal ended the process. */
  exitCode: number | null;
  stdout: string;
  stderr: string;
}

/** Waits until `condition` gives something truthy. The deadline only catches a hang. */
export async function until<T>(condition: () => T | Promise<T>, timeout = 120_000) {
  for (const deadline = Date.now() + timeout; Date.now() < deadline; await sleep(25)) {
    const value = await condition();
    if (value) return value;
  }
  throw new Error(`Timed out waiting for ${condition}`);
}

/** A child process whose output is collected as it comes. */
export class Running {
  stdout = "";
  stderr = "";
  readonly ended: Promise<Ended>;
  private over = false;

  constructor(readonly child: ChildProcess) {
    child.stdout?.setEncoding("utf8").on("data", (text) => {
      this.stdout += text;
    });
    child.stderr?.setEncoding("utf8").on("data", (text) => {
      this.stderr += text;
    });
    this.ended = new Promise((resolve, reject) => {
      child.on("error", reject).on("close", (exitCode) => {
        this.over = true;
        resolve({ exitCode, stdout: this.stdout, stderr: this.stderr });
      });
    });
  }

  /** Waits for a match in the output, and fails at once if the process ends without one. */
  says(pattern: RegExp, timeout?: number) {
    return until(() => {
      const match = pattern.exec(this.stderr + this.stdout);
      if (!match && this.over)
        throw new Error(`Ended without ${pattern}:\n${this.stderr}${this.stdout}`);
      return match;
    }, timeout);
  }

  stop(signal: NodeJS.Signals = "SIGKILL") {
    this.child.kill(signal);
    return this.ended;
  }
}

/** A temporary folder in which to use tpucheck as a user would. */
export class Project {
  readonly dir = mkdtempSync(join(tmpdir(), "tpucheck-test-"));
  private readonly processes: Running[] = [];

  constructor(files: Record<string, string | Uint8Array> = {}) {
    for (const [name, content] of Object.entries(files)) this.write(name, content);
  }

  path(name: string) {
    return join(this.dir, name);
  }

  write(name: string, content: string | Uint8Array) {
    mkdirSync(dirname(this.path(name)), { recursive: true });
    writeFileSync(this.path(name), content);
  }

  /** Undefined when the file is absent. */
  json(name: string) {
    const path = this.path(name);
    return existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : undefined;
  }

  spawn(command: string, args: string[], env: Environment = {}) {
    const inherited = { ...process.env, TPUCHECK_REDIS_URL: undefined, TPUCHECK_TOKEN: undefined };
    const running = new Running(
      spawn(command, args, {
        cwd: this.dir,
        env: { ...inherited, TPU_SKIP_MDS_QUERY: "1", ...env },
        stdio: ["ignore", "pipe", "pipe"],
      }),
    );
    this.processes.push(running);
    return running;
  }

  start(args: string[], env?: Environment) {
    return this.spawn(process.execPath, [BIN, ...args], env);
  }

  /** Runs the CLI to its end, and reads the reports in its `--out` folder. */
  async run(args: string[], env?: Environment) {
    const ended = await this.start(args, env).ended;
    const out = args.includes("--out") ? args[args.indexOf("--out") + 1] : undefined;
    return { ...ended, ...this.reports(out) };
  }

  reports(out = "tpucheck-report") {
    return {
      coverage: this.json(join(out, "coverage/coverage.json")),
      performance: this.json(join(out, "performance/performance.json")),
    };
  }

  async remove() {
    await Promise.allSettled(this.processes.map((running) => running.stop()));
    rmSync(this.dir, { recursive: true, force: true, maxRetries: 5 });
  }
}
