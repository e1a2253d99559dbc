import { type ParseError, parse, printParseErrorCode } from "jsonc-parser";
import { z } from "zod";

/** Windows tools save JSON with a byte order mark, often as UTF-16. The decoder drops the mark. */
export function decoderFor(start: Uint8Array): InstanceType<typeof TextDecoder> {
  if (start[0] === 0xff && start[1] === 0xfe) return new TextDecoder("utf-16le", { fatal: true });
  if (start[0] === 0xfe && start[1] === 0xff) return new TextDecoder("utf-16be", { fatal: true });
  return new TextDecoder("utf-8", { fatal: true });
}

/**
 * For a file that people edit: a trailing comma is fine, and a fault is given by line. Comments are
 * refused, because rewriting the file would lose them.
 */
export function parseEditedJson(bytes: Uint8Array): unknown {
  const text = decoderFor(bytes).decode(bytes);
  const errors: ParseError[] = [];
  const value = parse(text, errors, { allowTrailingComma: true, disallowComments: true });
  const [fault] = errors;
  if (!fault) return value;
  const line = text.slice(0, fault.offset).split("\n").length;
  const words = printParseErrorCode(fault.error).replace(/(?<!^)[A-Z]/g, " $&");
  throw new Error(`line ${line} is not valid JSON (${words.toLowerCase()})`);
}

/** Throws a one-line error that names the first field at fault, under `place`. */
export function parsePart<T>(schema: z.ZodType<T>, value: unknown, ...place: PropertyKey[]): T {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const [issue] = parsed.error.issues;
  const path = z.core.toDotPath([...place, ...(issue?.path ?? [])]);
  throw new Error(`${path || "top level"}: ${issue?.message}`);
}
