import { orFailure, RunnerFailure } from "../../machine/failure.js";
import type { RunnerGroup } from "../../machine/runner-group.js";
import type { OperatorSpec } from "../../protocol/job.js";
import type { OperatorCase, Reply, Requests } from "../../protocol/runner.js";
import type { CellKey } from "../../protocol/vocabulary.js";
import { attribute } from "../../verdict/attribute.js";
import { judge } from "../../verdict/judge.js";
import { injectedFunctionErrors, PROFILES } from "../../verdict/limit.js";
import { type CellOutcome, outcomeOf } from "../shared/outcome.js";
import type { Workspace } from "../shared/workspace.js";

export interface SampleOutcome extends CellOutcome {
  ignoresPrecision?: boolean;
}

/** These leave the runtime as it was. After any other failure its state is in doubt. */
const HARMLESS: unknown[] = ["unsupported-op", "not-applicable", "not-exportable"];

export function costsItsProcess({ status, reason }: SampleOutcome): boolean {
  return status === "fail" && reason !== "mismatch" && !HARMLESS.includes(reason);
}

/** Runs an operator's samples one by one, so that one which ends its process costs only itself. */
export class SampleExecutor {
  private current?: RunnerGroup;

  constructor(
    private readonly workspace: Workspace<OperatorSpec>,
    private readonly cold = false,
  ) {}

  list(which: OperatorCase): Promise<Reply<"listSamples"> | RunnerFailure> {
    return this.ask("listSamples", { case: which }, this.workspace.onHost("load"));
  }

  /** Trouble of ours, or of the machine's, gets one more try in a new process. */
  async run(
    which: OperatorCase,
    sample: number,
    cell: CellKey,
    folder?: string,
  ): Promise<SampleOutcome> {
    const { backend, canary } = this.workspace.machine.conditions;
    const { factor, floor } = PROFILES[backend];
    const request = {
      ...{ case: which, sample, mode: cell.mode, precision: cell.precision, folder },
      rule: { factor, floor },
      functionErrors: injectedFunctionErrors(canary.functionErrors, backend),
      roundsVectorProducts: canary.roundsVectorProducts ?? false,
    };
    const outcome = await this.attempt(request);
    return outcome.reason === "environment" ? this.attempt(request) : outcome;
  }

  async stop(): Promise<void> {
    // A runner that died read no file that the others did not, so its silence spoils no cache.
    if (this.current?.alive) await this.workspace.retire(this.current);
    else await this.current?.stop();
    this.current = undefined;
  }

  private async attempt(request: Requests["checkSample"]): Promise<SampleOutcome> {
    const reply = await this.ask("checkSample", request, this.workspace.onDevice("reference"));
    if (reply instanceof RunnerFailure) {
      const outcome = outcomeOf(reply, reply.facts.stage === "reference" ? "host" : "device");
      if (!HARMLESS.includes(outcome.reason)) await this.stop();
      return outcome;
    }
    const { outputs, proof, ignoresPrecision, ...seen } = reply;
    const { mode, precision } = request;
    const judgement = judge(outputs, this.workspace.settings.backend);
    const verdict = attribute({ kind: "completion", mode, precision, judgement, proof, ...seen });
    const { error, limit, decidedBy } = judgement;
    return { ...verdict, error, limit, decidedBy, outputs, proof, ignoresPrecision };
  }

  private async ask<Type extends keyof Requests>(
    ...request: [Type, Requests[Type], Parameters<RunnerGroup["request"]>[2]]
  ): Promise<Reply<Type> | RunnerFailure> {
    if (!this.current?.alive) {
      await this.stop();
      this.current = await this.workspace.launch({ role: "device", cold: this.cold });
    }
    return orFailure(this.current.request(...request));
  }
}
