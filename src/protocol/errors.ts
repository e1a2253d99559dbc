import type { Stage, Unjudged } from "./vocabulary.js";

/** The user asked for something impossible, and no work has started. Exit code 2. */
export class UsageError extends Error {
  override readonly name = "UsageError";
}

/** This machine cannot judge anything until someone repairs it. Exit code 3. */
export class EnvironmentError extends Error {
  override readonly name = "EnvironmentError";
}

/** Ends one model early: each of its remaining cells takes this outcome. */
export class ModelProblem extends Error {
  override readonly name = "ModelProblem";

  constructor(
    readonly outcome: Unjudged,
    readonly stage: Stage,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
