// One compilation, in a process of its own: libtpu cannot be unloaded, and aborts when unhappy.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { messageOf } from "../protocol/errors.js";
import type { TpuTarget } from "../protocol/vocabulary.js";
import { CHIPS } from "./chips.js";
import { type Executable, estimate } from "./estimates.js";
import { singleDeviceOptions } from "./hlo.js";
import type { ChildReply } from "./outcome.js";

export interface ChildRequest {
  client: string;
  libtpu: string;
  program: string;
  target: TpuTarget;
  /** Created once libtpu has started, so that a crash can be placed. */
  startedFile: string;
  outcomeFile: string;
}

interface Client {
  load(libtpu: string): void;
  compile(topology: string, code: Buffer, options: Uint8Array): Executable | { refusal: string };
}

function compile(request: ChildRequest): ChildReply {
  const chip = CHIPS[request.target];
  const code = readFileSync(request.program);
  // libtpu would crash on it, and be blamed.
  if (!code.includes("main"))
    return { kind: "harness", message: "The program has no main function." };
  const client: Client = createRequire(import.meta.url)(request.client);
  client.load(request.libtpu);
  writeFileSync(request.startedFile, "");
  const reply = client.compile(chip.topology, code, singleDeviceOptions());
  if ("refusal" in reply) return { kind: "refused", message: reply.refusal };
  return { kind: "compiled", hbmBytes: reply.peakBytes, estimates: estimate(reply, chip) };
}

const request: ChildRequest = JSON.parse(process.argv[2] ?? "");
let outcome: ChildReply;
try {
  outcome = compile(request);
} catch (error) {
  outcome = { kind: "harness", message: messageOf(error) };
}
writeFileSync(request.outcomeFile, JSON.stringify(outcome));
// libtpu's threads and profiling timer do not survive an orderly exit.
process.kill(process.pid, "SIGKILL");
