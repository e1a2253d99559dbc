import { InvalidArgumentError } from "commander";
import type { z } from "zod";

type Parser<T> = (text: string) => T;

function checked<T>(schema: z.ZodType<T>, value: unknown, wanted: string): T {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const tooBig = parsed.error.issues.find((issue) => issue.code === "too_big");
  throw new InvalidArgumentError(`Expected ${tooBig ? `at most ${tooBig.maximum}` : wanted}.`);
}

export function numberOf<T>(schema: z.ZodType<T>, wanted: string): Parser<T> {
  return (text) => checked(schema, text.trim() === "" ? Number.NaN : Number(text), wanted);
}

export function textOf<T>(schema: z.ZodType<T>, wanted: string): Parser<T> {
  return (text) => checked(schema, text, wanted);
}

/** An unset shell variable must not silently mean the default. */
export function nonEmpty(text: string): string {
  if (text === "") throw new InvalidArgumentError("Expected a value.");
  return text;
}

export function listOf<T extends string>(choices: readonly T[]): Parser<T[]> {
  return (text) =>
    text.split(",").map((item) => {
      const choice = choices.find((each) => each === item.trim());
      if (choice) return choice;
      throw new InvalidArgumentError(`'${item}' is not one of ${choices.join(", ")}.`);
    });
}
