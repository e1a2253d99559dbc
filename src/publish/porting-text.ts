import { firstLines, oneLine } from "../lib/text.js";
import type { Porting } from "../protocol/porting.js";

const MOST_ENTRIES = 100;

/** Each entry starts with `file:line`, which terminals and editors turn into a link. */
export function portingLines(porting: readonly Porting[]): string[] {
  const entries = porting.map(({ file, line, message, replacement }) =>
    [`${file}:${line}: ${message}`, ...(replacement ? [`-> ${replacement}`] : [])]
      .map((text) => oneLine(text, 400))
      .join("\n    "),
  );
  return firstLines(entries, MOST_ENTRIES).flatMap((entry) => entry.split("\n"));
}
