import { type JSONVisitor, parse, printParseErrorCode, visit } from "jsonc-parser";
import { z } from "zod";

/** Windows tools save JSON with a byte order mark, often as UTF-16. The decoder drops the mark. */
export function decoderFor(start: Uint8Array): InstanceType<typeof TextDecoder> {
  if (start[0] === 0xff && start[1] === 0xfe) return new TextDecoder("utf-16le", { fatal: true });
  if (start[0] === 0xfe && start[1] === 0xff) return new TextDecoder("utf-16be", { fatal: true });
  return new TextDecoder("utf-8", { fatal: true });
}

/**
 * For a file that people edit: a trailing comma is fine, and a fault or a repeated key is given by
 * line, with no quotation that could show a password. Refuse comments where a rewrite would lose them.
 */
export function parseEditedJson(bytes: Uint8Array, { disallowComments = false } = {}): unknown {
  const text = decoderFor(bytes).decode(bytes);
  const syntax = { allowTrailingComma: true, disallowComments };
  const keys: Set<string>[] = [];
  const visitor: JSONVisitor = {
    onObjectBegin: () => void keys.push(new Set()),
    onObjectEnd: () => void keys.pop(),
    onObjectProperty(key, _offset, _length, line) {
      if (keys.at(-1)?.has(key)) throw new Error(`line ${line + 1} repeats the key "${key}"`);
      keys.at(-1)?.add(key);
    },
    onError(code, _offset, _length, line) {
      const words = printParseErrorCode(code).replace(/(?<!^)[A-Z]/g, " $&");
      throw new Error(`line ${line + 1} is not valid JSON (${words.toLowerCase()})`);
    },
  };
  visit(text, visitor, syntax);
  return parse(text, [], syntax);
}

/** Throws a one-line error that names the first field at fault, under `place`. */
export function parsePart<T>(schema: z.ZodType<T>, value: unknown, ...place: PropertyKey[]): T {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const [issue] = parsed.error.issues;
  const path = z.core.toDotPath([...place, ...(issue?.path ?? [])]);
  throw new Error(`${path || "top level"}: ${issue?.message}`);
}
