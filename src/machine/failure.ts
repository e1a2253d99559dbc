import { type Breakdown, describeIncident, type RaisedException } from "../protocol/facts.js";
import type { Backend, Stage } from "../protocol/vocabulary.js";

/** What went wrong with one request. Whose fault that is depends on what was asked. */
export class RunnerFailure extends Error {
  override readonly name = "RunnerFailure";

  constructor(
    readonly facts: Pick<Breakdown, "backend" | "stage" | "incident" | "bridge">,
    readonly logTail = "",
    /** Files with the programs that the CPU plugin was working on. */
    readonly programs: string[] = [],
  ) {
    super(describeIncident(facts.incident, facts.stage));
  }

  static raised(exception: RaisedException, stage: Stage, backend: Backend): RunnerFailure {
    const incident = { kind: "raised", exception } as const;
    return new RunnerFailure({ backend, stage, incident, bridge: {} });
  }

  get exception(): RaisedException | undefined {
    const { incident } = this.facts;
    return incident.kind === "raised" ? incident.exception : undefined;
  }

  get signal(): string | undefined {
    const { incident } = this.facts;
    if (incident.kind === "overdue") return "SIGKILL";
    return incident.kind === "died" ? (incident.signal ?? undefined) : undefined;
  }
}

export async function orFailure<T>(work: Promise<T>): Promise<T | RunnerFailure> {
  try {
    return await work;
  } catch (error) {
    if (error instanceof RunnerFailure) return error;
    throw error;
  }
}

/** For extras, such as blame, whose failure must not cost a model its verdict. */
export async function unlessFailed<T>(work: Promise<T>): Promise<T | undefined> {
  const result = await orFailure(work);
  return result instanceof RunnerFailure ? undefined : result;
}
