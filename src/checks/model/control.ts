// Before TorchTPU is blamed for a cell of several ranks, the same cell runs with no TorchTPU in it.
import { orFailure, RunnerFailure, unlessFailed } from "../../machine/failure.js";
import type { Control, Judgement } from "../../protocol/facts.js";
import type { Requests } from "../../protocol/runner.js";
import { isTraced, type Reason } from "../../protocol/vocabulary.js";
import { attribute } from "../../verdict/attribute.js";
import { type CellOutcome, outcomeOf } from "../shared/outcome.js";
import { type Cell, CellExecutor } from "./cell-executor.js";
import { outputsFile, worstRank } from "./measured.js";

/** Gloo can say nothing of the others: it has no such operators, programs or memory. */
const GLOO_MAY_SHARE: (Reason | undefined)[] = [
  "mismatch",
  "runtime-error",
  "compile-error",
  "deadlock",
];

export class Controls {
  private rehearsals?: Promise<Control["rehearsals"]>;
  private readonly gloo = new Map<string, Promise<Judgement>>();

  constructor(private readonly executor: CellExecutor) {}

  async applyTo(cell: Cell, failure: CellOutcome): Promise<CellOutcome> {
    const { parallel } = this.executor.oracle.case;
    if (failure.status !== "fail" || !parallel) return failure;
    this.rehearsals ??= this.inNewGroup((own) => {
      const request = { case: own.oracle.forRunner };
      return unlessFailed(own.askEach("rehearse", () => request, own.workspace.onHost("execute")));
    });
    const facts: Control = {
      kind: "control",
      failure,
      parallel,
      rehearsals: await this.rehearsals,
    };
    // Gloo would not have the device's random numbers.
    const isComparable = failure.reason !== "mismatch" || !this.executor.oracle.written.draws;
    if (
      attribute(facts).status === "fail" &&
      GLOO_MAY_SHARE.includes(failure.reason) &&
      isComparable
    )
      facts.withGloo = await this.withGloo(cell);
    return { ...failure, ...attribute(facts) };
  }

  private withGloo({ mode, precision }: Cell): Promise<Judgement> {
    const cell = { mode: isTraced(mode) ? mode : "strict", precision } as const;
    const name = JSON.stringify(cell);
    const run = async (own: CellExecutor): Promise<Judgement> => {
      const { workspace, oracle } = own;
      const bodyOf = (rank: number): Requests["executeOnHost"] => ({
        ...own.request(cell),
        file: outputsFile(workspace, rank),
      });
      const replies = await orFailure(
        own.askEach("executeOnHost", bodyOf, workspace.onHost("execute")),
      );
      if (replies instanceof RunnerFailure) return outcomeOf(replies, "device");
      return (await worstRank(workspace, oracle, replies, cell)).judgement;
    };
    const known = this.gloo.get(name) ?? this.inNewGroup(run);
    this.gloo.set(name, known);
    return known;
  }

  /** One job has one group's chips and memory. */
  private async inNewGroup<T>(work: (own: CellExecutor) => Promise<T>): Promise<T> {
    await this.executor.stop();
    const own = new CellExecutor(this.executor.workspace, this.executor.oracle);
    return work(own).finally(() => own.stop());
  }
}
