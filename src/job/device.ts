import { rm } from "node:fs/promises";
import { join } from "node:path";
import type { CellRequest, Reply, Requests } from "../protocol/runner.js";
import type { Mode, Precision } from "../protocol/vocabulary.js";
import { type Runner, RunnerFailure } from "../runner/runner.js";
import { isWithinRounding, judge } from "../verdict/judge.js";
import { type CellOutcome, deviceOutcome } from "./attribution.js";
import { InvalidReference } from "./output-meter.js";
import type { Reference } from "./reference.js";
import { orFailure, unlessFailed, type Workbench } from "./workbench.js";

export interface Cell {
  mode: Mode;
  precision: Precision;
}

/** Runs and judges the cells of one case, in a runner that is replaced whenever it breaks. */
export class Device {
  private current?: Runner;
  private hostOps?: string[];
  private readonly unseenProducts: Partial<Record<Precision, string[]>> = {};

  constructor(
    readonly bench: Workbench,
    readonly reference: Reference,
    private readonly cold = false,
  ) {}

  async runner(): Promise<Runner> {
    if (this.current?.alive) return this.current;
    const { runner, loaded } = await this.bench.start({ role: "device", cold: this.cold });
    if (loaded.fingerprint !== this.reference.fingerprint) {
      await runner.stop();
      const message =
        "Loading the model twice gave other weights or inputs. Seed or initialise them.";
      throw new RunnerFailure({ reason: "unstable-reference", message }, "load", "");
    }
    this.current = runner;
    return runner;
  }

  async stop(): Promise<void> {
    if (this.current) await this.bench.retire(this.current);
    this.current = undefined;
  }

  /** After a failure the runtime's state is in doubt, so the next request gets a new process. */
  async ask<Type extends keyof Requests>(
    type: Type,
    body: Requests[Type],
    options = this.bench.onDevice("execute"),
  ): Promise<Reply<Type>> {
    try {
      return await (await this.runner()).request(type, body, options);
    } catch (error) {
      const onlyUnexportable = error instanceof RunnerFailure && error.reason === "not-exportable";
      if (!onlyUnexportable) await this.stop();
      throw error;
    }
  }

  request({ mode, precision }: Cell): CellRequest {
    return { case: this.reference.key, mode, precision };
  }

  async run(cell: Cell, raised?: Record<string, Precision>): Promise<CellOutcome> {
    try {
      await this.reference.metersAt(cell.precision);
    } catch (error) {
      if (!(error instanceof InvalidReference)) throw error;
      const { message } = error;
      return {
        status: "error",
        reason: "invalid-reference",
        stage: "reference",
        message,
        outputs: [],
      };
    }
    const runner = await orFailure(this.runner());
    if (runner instanceof RunnerFailure) return deviceOutcome(runner);

    const started = performance.now();
    const file = join(this.bench.folder, "outputs.safetensors");
    const reply = await orFailure(this.ask("execute", { ...this.request(cell), file, raised }));
    const outcome =
      reply instanceof RunnerFailure ? deviceOutcome(reply) : await this.judged(cell, reply, file);
    const durationMs = Math.round(performance.now() - started);
    await rm(file, { force: true });
    return { ...(await this.audited(outcome, cell.precision)), durationMs };
  }

  private async judged(cell: Cell, reply: Reply<"execute">, file: string): Promise<CellOutcome> {
    const { proof } = reply;
    const outputs = await this.reference.measure(file, reply.outputs, cell.precision);
    const verdict = judge(outputs, this.bench.settings.backend);
    const outcome = { ...verdict, outputs, proof, reference: this.reference.manifest.kind };
    if (proof.graphs === 0) {
      const message = "Dynamo captured no graph, so nothing was compiled.";
      return {
        status: "skip",
        reason: "not-compiled",
        stage: "compile",
        message,
        proof,
        outputs: [],
      };
    }
    if (verdict.status !== "pass") return outcome;
    if (proof.executions === 0) return onHost(outcome, "The device executed nothing.");
    if (reply.fallbackEnabled)
      return onHost(outcome, "The model switches TorchTPU's CPU fallback on.");
    return outcome;
  }

  /** A right answer must come from the device, and a wrong one must not be the yardstick's fault. */
  private async audited(outcome: CellOutcome, precision: Precision): Promise<CellOutcome> {
    if (outcome.status === "pass") {
      this.hostOps ??= (await this.audit([], precision))?.hostOps ?? [];
      if (this.hostOps.length === 0) return outcome;
      return onHost(
        outcome,
        `The host computes ${this.hostOps.join(", ")} on the device's activations.`,
      );
    }
    if (outcome.reason !== "mismatch" || !isWithinRounding(outcome, precision)) return outcome;
    const { opaqueOps } = this.reference.manifest;
    this.unseenProducts[precision] ??= (await this.audit(opaqueOps, precision))?.productOps ?? [];
    const unseen = this.unseenProducts[precision];
    if (unseen.length === 0) return outcome;
    const cause = `The yardstick cannot see the products in ${unseen.join(", ")}`;
    const message = `${cause}, so this may be honest rounding: ${outcome.message}`;
    return { ...outcome, status: "error", reason: "inconclusive", message };
  }

  private audit(suspects: string[], precision: Precision): Promise<Reply<"audit"> | undefined> {
    const request = { case: this.reference.key, precision, suspects };
    return unlessFailed(this.ask("audit", request, this.bench.onHost("execute")));
  }
}

function onHost(outcome: CellOutcome, message: string): CellOutcome {
  return { ...outcome, status: "fail", reason: "cpu-fallback", stage: "execute", message };
}
