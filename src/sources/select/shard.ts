import { createHash } from "node:crypto";
import { UsageError } from "../../protocol/errors.js";
import { quote } from "./hub-name.js";

export interface Shard {
  /** From 1 to `count`. */
  index: number;
  count: number;
}

export function parseShard(text: string): Shard {
  const [index = 0, count = 0] =
    /^(\d{1,6})\/(\d{1,6})$/.exec(text.trim())?.slice(1).map(Number) ?? [];
  if (index < 1 || index > count) {
    throw new UsageError(`--shard takes I/N with I from 1 to N, such as 2/4, not ${quote(text)}`);
  }
  return { index, count };
}

/** Depends on the key alone, so that a model keeps its shard when the list around it changes. */
export function isInShard(key: string, { index, count }: Shard): boolean {
  const digest = createHash("sha256").update(key.toLowerCase()).digest();
  return digest.readUInt32BE() % count === index - 1;
}
