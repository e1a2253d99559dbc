import { type ParseError, parse, printParseErrorCode } from "jsonc-parser";
import { z } from "zod";
import { LINE_END } from "../../lib/decode.js";
import { withoutNonFinite } from "../hub/model-files.js";

/** One text, or the two halves of a pair. */
export type Text = string[];

/** The keys under which data sets keep their texts, best first. */
const TEXT_KEYS = [
  ["text", "text_pair"],
  ["sentence1", "sentence2"],
  ["premise", "hypothesis"],
  ["question", "context"],
  ...["prompt", "text", "instruction", "question", "query", "sentence", "input", "content"].map(
    (key) => [key],
  ),
];

const Chat = z.object({ messages: z.array(z.object({ content: z.string() })).min(1) });
const Turns = z.object({ turns: z.tuple([z.string()], z.string()) });
const Plain = z.union([z.string().transform((text) => [text]), z.tuple([z.string(), z.string()])]);

/** A tab separates the two halves of a pair. */
export function textsOfLines(text: string): Text[] {
  const lines = text.split(LINE_END).map((line) => line.trim());
  return lines.filter(Boolean).map((line) => line.split(/\t(.*)/s, 2).map((half) => half.trim()));
}

/** As Python writes it, with NaN and Infinity, or as a person does, with comments. */
export function parseJson(text: string, firstLine = 1): unknown {
  const source = withoutNonFinite(text, "0");
  const errors: ParseError[] = [];
  const content: unknown = parse(source, errors, { allowTrailingComma: true });
  const [first] = errors;
  if (!first) return content;
  const line = firstLine + source.slice(0, first.offset).split("\n").length - 1;
  const code = printParseErrorCode(first.error);
  const cause = code.replace(/\B[A-Z]/g, " $&").toLowerCase();
  const hint = code === "EndOfFileExpected" ? "; a .jsonl file has one record on each line" : "";
  throw new Error(`line ${line} is not valid JSON: ${cause}${hint}`);
}

export function textsOfJson(items: unknown[]): Text[] {
  return items.map((item, index) => textOf(item, `item ${index + 1}`));
}

/** A JSON string may hold U+2028, so only the usual line ends count. */
export function textsOfJsonLines(text: string): Text[] {
  const bare = text.replace(/(?<=^|[\r\n])[ \t]*(```|\/\/|#)[^\r\n]*/g, "");
  if (/^\s*\[\s*[{[\r\n]/.test(bare)) return textsOfJson([parseJson(bare)].flat());
  return bare
    .split(/\r*\n|\r/)
    .flatMap((line, index) =>
      line.trim() ? [textOf(parseJson(line.trim(), index + 1), `line ${index + 1}`)] : [],
    );
}

function textOf(item: unknown, place: string): Text {
  const plain = Plain.safeParse(item).data;
  if (plain) return plain;
  const record = z.record(z.string(), z.unknown()).safeParse(item).data;
  if (!record) throw new Error(`${place} must be a text, a pair of texts or a record`);
  const strings = Object.entries(record).filter(([, value]) => typeof value === "string");
  const byKey = new Map(strings.map(([key, value]) => [key.toLowerCase(), String(value)]));
  const keys = TEXT_KEYS.find((each) => each.every((key) => byKey.has(key)));
  if (keys) return keys.map((key) => byKey.get(key) ?? "");
  const messages = Chat.safeParse(record).data?.messages.map(({ content }) => content);
  const spoken = messages?.join("\n") ?? Turns.safeParse(record).data?.turns[0];
  if (spoken !== undefined) return [spoken];
  const found = Object.keys(record).join(", ") || "none";
  throw new Error(`${place} has no text under "prompt" or "text"; its keys are ${found}`);
}
