// All that can be known of an `--inputs` file without its model.
import { isUtf8 } from "node:buffer";
import { readFile, stat } from "node:fs/promises";
import { extname } from "node:path";
import { decodeText, encodingOf } from "../../lib/decode.js";
import { formatCount, oneLine } from "../../lib/text.js";
import { messageOf, UsageError } from "../../protocol/errors.js";
import { storedTensors } from "../../tensors/safetensors.js";
import { countArrays, countNpzArrays } from "./arrays.js";
import { parseJson, type Text, textsOfJson, textsOfJsonLines, textsOfLines } from "./texts.js";

const MEGABYTE = 2 ** 20;
const MOST_TEXTS = 256;

interface Format {
  megabytes: number;
  /** The texts, or else the number of tensors, which the runner reads for itself. */
  read(path: string, mostBytes: number): Promise<Text[] | number>;
}

const FORMATS: Record<string, Format> = {
  ".safetensors": { megabytes: 2048, read: async (path) => (await storedTensors(path)).size },
  ".npz": { megabytes: 2048, read: countNpzArrays },
  ".json": { megabytes: 64, read: async (path) => readJson(await readText(path)) },
  ".jsonl": { megabytes: 64, read: async (path) => textsOfJsonLines(await readText(path)) },
  ".txt": { megabytes: 4, read: async (path) => textsOfLines(await readText(path)) },
};

async function readText(path: string): Promise<string> {
  const bytes = await readFile(path);
  const text = decodeText(bytes);
  const isOtherEncoding = encodingOf(bytes) === "utf-8" && !isUtf8(bytes);
  const spoilt = text.indexOf(isOtherEncoding ? "\ufffd" : "\0");
  if (spoilt < 0) return text;
  const line = text.slice(0, spoilt).split("\n").length;
  throw new Error(`line ${line} is not UTF-8; save the file as UTF-8`);
}

function readJson(text: string): Text[] | number {
  const content = parseJson(text);
  return Array.isArray(content) ? textsOfJson(content) : countArrays(content, text);
}

async function readWithinLimits(path: string): Promise<Text[] | undefined> {
  const format = FORMATS[extname(path).toLowerCase()];
  if (!format) throw new Error(`it must be one of ${Object.keys(FORMATS).join(", ")}`);
  const info = await stat(path);
  if (!info.isFile()) throw new Error("it is not a file");
  const mostBytes = format.megabytes * MEGABYTE;
  if (info.size > mostBytes) throw new Error(`it is over ${formatCount(format.megabytes)} MB`);
  const content = await format.read(path, mostBytes);
  const count = typeof content === "number" ? content : content.length;
  if (count === 0) throw new Error("it holds no inputs");
  if (typeof content === "number") return undefined;
  if (count > MOST_TEXTS)
    throw new Error(`it has ${formatCount(count)} texts, and one batch takes ${MOST_TEXTS}`);
  return content;
}

/** The file's texts, or nothing where it holds tensors. Throws UsageError. */
export function readInputs(path: string): Promise<Text[] | undefined> {
  return readWithinLimits(path).catch((cause: unknown) => {
    const message = `Cannot read --inputs ${path}: ${messageOf(cause)}`;
    throw new UsageError(oneLine(message, 1000), { cause });
  });
}
