export const EXIT = { ok: 0, failed: 1, usage: 2, unjudged: 3 } as const;

/** A command's view of its process. */
export interface CliContext {
  /** Writes a line of the command's answer to standard output. */
  out(text: string): void;
  /** Writes a line of progress to standard error. */
  log(line: string): void;
  setExitCode(code: number): void;
  /** Aborts on Ctrl-C or SIGTERM. Until it is first read, those end the process at once. */
  readonly signal: AbortSignal;
}

/** npm passes on the Ctrl-C that the terminal has sent us already. */
const ECHO_MS = 1000;

function watchSignals(log: (line: string) => void): AbortSignal {
  const controller = new AbortController();
  let firstAt = 0;
  const onSignal = (name: NodeJS.Signals): void => {
    if (controller.signal.aborted) {
      if (Date.now() - firstAt > ECHO_MS) process.exit(EXIT.unjudged);
      return;
    }
    firstAt = Date.now();
    log(`Stopping on ${name}. Send it again to quit at once.`);
    controller.abort(new Interrupted(`Stopped by ${name}.`));
  };
  process.on("SIGINT", onSignal).on("SIGTERM", onSignal);
  return controller.signal;
}

export class Interrupted extends Error {
  override readonly name = "Interrupted";
}

export class ProcessContext implements CliContext {
  exitCode: number = EXIT.ok;
  private watched?: AbortSignal;

  readonly out = (text: string): void => void process.stdout.write(`${text}\n`);
  readonly log = (line: string): void => void process.stderr.write(`${line}\n`);

  readonly setExitCode = (code: number): void => {
    this.exitCode = code;
  };

  get signal(): AbortSignal {
    this.watched ??= watchSignals(this.log);
    return this.watched;
  }
}
