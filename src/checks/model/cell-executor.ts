import { orFailure, RunnerFailure } from "../../machine/failure.js";
import type { RunnerGroup } from "../../machine/runner-group.js";
import type { Completion, Diagnosis, Kernel } from "../../protocol/facts.js";
import type { CellRequest, Reply, Requests } from "../../protocol/runner.js";
import type { OutputStatistics } from "../../protocol/statistics.js";
import { type Attention, isTraced, type Mode, type Precision } from "../../protocol/vocabulary.js";
import { InvalidReference } from "../../tensors/output-meter.js";
import { attribute } from "../../verdict/attribute.js";
import { isWithinLuck, isWithinRounding } from "../../verdict/judge.js";
import { type CellOutcome, outcomeOf } from "../shared/outcome.js";
import { type Measured, outputsFile, worstRank } from "./measured.js";
import type { Oracle } from "./oracle.js";
import { tpuRefusalOf } from "./tpu-fit.js";
import type { ModelWorkspace } from "./workspace.js";

export interface Cell {
  mode: Mode;
  precision: Precision;
  /** In place of the run's. */
  attention?: Attention;
}

/** Below this, two ways to compute one thing in float32 differ by rounding alone. */
const SMALLEST_TRACING_CHANGE = 1e-5;

/** Runs the cells of one case and gathers their facts, in a runner that is replaced when it breaks. */
export class CellExecutor {
  /** All that the model lacks, as far as its failures have shown. */
  readonly missingOperators = new Set<string>();
  /** The model's own kernels that have run, by file. */
  readonly kernels = new Map<string, Kernel>();
  private current?: RunnerGroup;
  private readonly answers = new Map<string, unknown>();
  private readonly outcomes = new Map<string, CellOutcome>();

  constructor(
    readonly workspace: ModelWorkspace,
    readonly oracle: Oracle,
    private readonly cold = false,
  ) {}

  async group(): Promise<RunnerGroup> {
    if (this.current?.alive) return this.current;
    await this.stop();
    const choice = { role: "device", ranks: this.oracle.case.ranks, cold: this.cold } as const;
    const { group, loaded } = await this.workspace.start(choice);
    if (loaded.fingerprint !== this.oracle.written.fingerprint) {
      await group.stop();
      const chain = [
        "Loading the model twice gave other weights or inputs. Seed or initialise them.",
      ];
      const exception = { chain, declined: "unstable-reference" } as const;
      throw RunnerFailure.raised(exception, "load", this.workspace.settings.backend);
    }
    this.current = group;
    return group;
  }

  async stop(): Promise<void> {
    if (this.current) await this.workspace.retire(this.current);
    this.current = undefined;
  }

  /** Rank 0's reply. */
  async ask<Type extends keyof Requests>(
    type: Type,
    body: Requests[Type],
    options = this.workspace.onDevice("execute"),
  ): Promise<Reply<Type>> {
    return (await this.askEach(type, () => body, options))[0];
  }

  /** After a failure the runtime's state is in doubt, so the next request gets a new process. */
  async askEach<Type extends keyof Requests>(
    type: Type,
    bodyOf: (rank: number) => Requests[Type],
    options = this.workspace.onDevice("execute"),
  ): Promise<[Reply<Type>, ...Reply<Type>[]]> {
    try {
      return await (await this.group()).requestEach(type, bodyOf, options);
    } catch (error) {
      const onlyUnexportable =
        error instanceof RunnerFailure && error.exception?.untraceable === "export";
      if (!onlyUnexportable) await this.stop();
      throw error;
    }
  }

  request({ mode, precision, attention = this.oracle.forRunner.attention }: Cell): CellRequest {
    return { case: { ...this.oracle.forRunner, attention }, mode, precision };
  }

  /** Trouble of ours, or of the machine's, gets one more try in a new process. */
  async run(cell: Cell, raised: Record<string, Precision> = {}): Promise<CellOutcome> {
    let outcome = await this.attempt(cell, raised);
    if (outcome.reason === "environment") outcome = await this.attempt(cell, raised);
    if (Object.keys(raised).length === 0) this.outcomes.set(this.nameOf(cell), outcome);
    return outcome;
  }

  private async attempt(cell: Cell, raised: Record<string, Precision>): Promise<CellOutcome> {
    try {
      await this.oracle.metersAt(cell.precision);
    } catch (error) {
      if (!(error instanceof InvalidReference)) throw error;
      const exception = { chain: [error.message] };
      return outcomeOf(
        RunnerFailure.raised(exception, "reference", this.workspace.settings.backend),
        "host",
      );
    }
    const group = await orFailure(this.group());
    if (group instanceof RunnerFailure) return outcomeOf(group, "device");

    const started = performance.now();
    const bodyOf = (rank: number): Requests["execute"] => ({
      ...this.request(cell),
      file: outputsFile(this.workspace, rank),
      raised,
    });
    const replies = await orFailure(this.askEach("execute", bodyOf));
    const durationMs = (): number => Math.round(performance.now() - started);
    if (replies instanceof RunnerFailure) {
      return { durationMs: durationMs(), ...(await this.explained(replies, cell)) };
    }
    const worst = await worstRank(this.workspace, this.oracle, replies, cell);
    return { durationMs: durationMs(), ...(await this.judged(cell, worst)) };
  }

  /** Before TorchTPU is blamed or let off, asks for the evidence that could change that. */
  private async explained(failure: RunnerFailure, cell: Cell): Promise<CellOutcome> {
    const outcome = outcomeOf(failure, "device");
    if (outcome.reason === "inconclusive") {
      const tpuRefusal = await tpuRefusalOf(this.workspace, failure.programs);
      return outcomeOf(failure, "device", { tpuRefusal });
    }
    if (outcome.status !== "fail" || !failure.exception) return outcome;
    const eager = { ...this.request(cell), mode: "strict" } as const;
    const diagnosis: Diagnosis | RunnerFailure = await orFailure(this.askOnce("diagnose", eager));
    await this.stop();
    if (diagnosis instanceof RunnerFailure) {
      const broken = outcomeOf(diagnosis, "device");
      if (broken.reason === "environment") return broken;
      return outcomeOf(failure, "device", { eagerRefusal: diagnosis.facts.bridge.pluginRefused });
    }
    for (const op of diagnosis.missingOperators) this.missingOperators.add(op);
    return outcomeOf(failure, "device", { diagnosis });
  }

  private async judged(
    cell: Cell,
    { reply, outputs, judgement }: Measured<Reply<"execute">>,
  ): Promise<CellOutcome> {
    const { proof, fallbackEnabled, kernels } = reply;
    const { draws, manifest } = this.oracle.written;
    for (const kernel of kernels) this.kernels.set(kernel.file, kernel);
    const facts: Completion = {
      kind: "completion",
      mode: cell.mode,
      precision: cell.precision,
      kernels,
      judgement,
      proof,
      fallbackEnabled,
      draws,
      unrepeatedDraw: manifest.unrepeatedDraw,
      withinLuck:
        this.oracle.case.dtype !== "float32" &&
        isWithinLuck(outputs, this.workspace.settings.backend),
    };
    const audit = await orFailure(this.audit(facts, cell, outputs));
    const verdict =
      audit instanceof RunnerFailure
        ? outcomeOf(audit, "audit")
        : attribute({ ...facts, ...audit });
    if (verdict.status === "skip") return { ...verdict, proof, outputs: [] };
    const { error, limit, decidedBy } = judgement;
    return { ...verdict, error, limit, decidedBy, outputs, proof, reference: manifest.kind };
  }

  /** A right answer must come from the device, and a wrong one must not be the yardstick's fault. */
  private async audit(
    facts: Completion,
    cell: Cell,
    outputs: OutputStatistics[],
  ): Promise<Partial<Completion>> {
    const { mode, precision } = cell;
    const { manifest } = this.oracle;
    const { judgement } = facts;
    if (attribute(facts).status === "pass") {
      return { hostOps: (await this.watch(cell, [])).hostOps };
    }
    if (judgement.reason !== "mismatch") return {};
    const worst = outputs.find(({ name }) => name === judgement.decidedBy?.output);
    const isExpected = manifest.outputs.some(({ name }) => name === worst?.name);
    if (worst && isExpected && worst.kind !== "noise" && isTraced(mode)) {
      const request = { ...this.request({ mode, precision: "highest" }), output: worst.name };
      const { difference } = await this.askOnce("traceOnCpu", request);
      const error = worst.measurements.find(({ measure }) => measure === "rms")?.value ?? 1;
      if (difference > Math.max(SMALLEST_TRACING_CHANGE, Math.min(error, 1) / 2))
        return { tracingChangesIt: true };
    }
    const mismatchesEagerly =
      facts.draws === "device" && isTraced(mode) && (await this.mismatchesEagerly(cell));
    if (!isWithinRounding(judgement, precision)) return { mismatchesEagerly };
    const { productOps: unseenProducts } = await this.watch(cell, manifest.opaqueOps);
    return { mismatchesEagerly, unseenProducts };
  }

  private async mismatchesEagerly(cell: Cell): Promise<boolean> {
    const eager = { ...cell, mode: "strict" } as const;
    const outcome = this.outcomes.get(this.nameOf(eager)) ?? (await this.run(eager));
    return outcome.reason === "mismatch";
  }

  private nameOf(cell: Cell): string {
    return JSON.stringify(this.request(cell));
  }

  /** One eager run serves every mode, unless the model runs only once it is traced. */
  private async watch(cell: Cell, suspects: string[]): Promise<Reply<"audit">> {
    const request = { ...this.request(cell), suspects };
    const eager = await orFailure(this.askOnce("audit", { ...request, mode: "strict" }));
    if (!(eager instanceof RunnerFailure)) return eager;
    if (eager.exception && isTraced(cell.mode)) return this.askOnce("audit", request);
    throw eager;
  }

  /** For questions about the case that several cells would ask in the same words. */
  private async askOnce<Type extends keyof Requests>(
    type: Type,
    body: Requests[Type],
  ): Promise<Reply<Type>> {
    const question = JSON.stringify([type, body]);
    if (!this.answers.has(question)) {
      this.answers.set(question, await this.ask(type, body, this.workspace.onHost("execute")));
    }
    return this.answers.get(question) as Reply<Type>;
  }
}
