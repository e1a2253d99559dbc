import { z } from "zod";

/** Windows tools save JSON with a byte order mark, often as UTF-16. The decoder drops the mark. */
export function decoderFor(start: Uint8Array): InstanceType<typeof TextDecoder> {
  if (start[0] === 0xff && start[1] === 0xfe) return new TextDecoder("utf-16le", { fatal: true });
  if (start[0] === 0xfe && start[1] === 0xff) return new TextDecoder("utf-16be", { fatal: true });
  return new TextDecoder("utf-8", { fatal: true });
}

/** Throws a one-line error that names the first field at fault, under `place`. */
export function parsePart<T>(schema: z.ZodType<T>, value: unknown, ...place: PropertyKey[]): T {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const [issue] = parsed.error.issues;
  const path = z.core.toDotPath([...place, ...(issue?.path ?? [])]);
  throw new Error(`${path || "top level"}: ${issue?.message}`);
}
