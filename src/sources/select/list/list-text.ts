import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { stripVTControlCharacters } from "node:util";
import { decodeText } from "../../../lib/decode.js";
import { ListError } from "./list-error.js";

export const MAX_LIST_BYTES = 16_000_000;

const READ_FAILURES: Record<string, string> = {
  ENOENT: "no such file",
  EISDIR: "it is a folder, not a list",
  EACCES: "no permission to read it",
};

/** The file's text, whatever its encoding, with plain line feeds and no invisible characters. */
export async function readListText(path: string): Promise<string> {
  const bytes = await readBounded(path);
  const signature = bytes.toString("latin1", 0, 4);
  if (signature === "PK\x03\x04" || signature === "\xd0\xcf\x11\xe0") {
    throw new ListError("it is a workbook or an archive; save it as CSV");
  }
  // Ids are ASCII, so an 8-bit code page can be read as UTF-8: only other cells are spoilt.
  const text = decodeText(bytes);
  if (text.includes("\0")) throw new ListError("it is not text in UTF-8 or UTF-16");
  // Text pasted from a terminal or from Markdown brings colours and code fences with it.
  return stripVTControlCharacters(text)
    .replace(/\r\r?\n|\r/g, "\n")
    .replace(/\p{Cf}|^```\w*$/gmu, "");
}

async function readBounded(path: string): Promise<Buffer> {
  try {
    // A pipe has no size, so the read is bounded too.
    if ((await stat(path)).size <= MAX_LIST_BYTES) {
      const bytes = await buffer(createReadStream(path, { end: MAX_LIST_BYTES }));
      if (bytes.length <= MAX_LIST_BYTES) return bytes;
    }
  } catch (error) {
    const { code = "" } = error as NodeJS.ErrnoException;
    throw new ListError(READ_FAILURES[code] ?? `it cannot be read (${code})`);
  }
  throw new ListError(`it is larger than ${MAX_LIST_BYTES / 1e6} MB, the limit for a list`);
}
