import type { Readable } from "node:stream";
import { promisify } from "node:util";
import { visit } from "jsonc-parser";
import yauzl, { type Entry, type ZipFile } from "yauzl";
import { formatUnits } from "../../lib/text.js";

/** The dtype in a .npy header, where it is a number: not an object, a string or a record. */
const NUMERIC = /^\x93NUMPY.*?'descr': *'[<>|=]?[biufc]\d+'/s;
const HEADER_BYTES = 64;

/** Undefined unless it is numbers, in rows of equal length. */
function shapeOf(value: unknown): string | undefined {
  if (!Array.isArray(value)) return ["number", "boolean"].includes(typeof value) ? "" : undefined;
  const inner = value.length > 0 ? shapeOf(value[0]) : "";
  const isEven = inner !== undefined && value.every((row, at) => !at || shapeOf(row) === inner);
  return isEven ? `${value.length},${inner}` : undefined;
}

/** `content` is what the JSON `text` parses to. */
export function countArrays(content: unknown, text: string): number {
  if (typeof content !== "object" || content === null)
    throw new Error("it must hold an object of arrays by argument name, or a list of texts");
  for (const [name, value] of Object.entries(content)) {
    if (shapeOf(value) === undefined)
      throw new Error(`${name} must be numbers in rows of equal length; texts go in a list`);
  }
  const names = new Set<string>();
  visit(text, {
    onObjectProperty(name) {
      if (names.has(name)) throw new Error(`it gives ${name} twice`);
      names.add(name);
    },
  });
  return names.size;
}

async function* entriesOf(archive: ZipFile): AsyncIterable<Entry> {
  for (let read = 0; read < archive.entryCount; read += 1) {
    yield await new Promise<Entry>((resolve, reject) => {
      archive.removeAllListeners().once("entry", resolve).once("error", reject).readEntry();
    });
  }
}

async function headerOf(archive: ZipFile, entry: Entry): Promise<string> {
  const stream = await promisify<Entry, Readable>(archive.openReadStream.bind(archive))(entry);
  let header = "";
  for await (const chunk of stream) {
    header += (chunk as Buffer).toString("latin1", 0, HEADER_BYTES);
    if (header.length >= HEADER_BYTES) break;
  }
  return header;
}

/** From the archive's directory and each array's header, so that nothing is unpacked. */
export async function countNpzArrays(path: string, mostBytes: number): Promise<number> {
  const open = promisify<string, yauzl.Options, ZipFile>(yauzl.open);
  const archive = await open(path, { lazyEntries: true, autoClose: false }).catch((cause) => {
    throw new Error("it is not a whole archive from numpy.savez", { cause });
  });
  try {
    let bytes = 0;
    for await (const entry of entriesOf(archive)) {
      bytes += entry.uncompressedSize;
      if (bytes > mostBytes) throw new Error(`it unpacks to over ${formatUnits(mostBytes, "B")}`);
      if (!NUMERIC.test(await headerOf(archive, entry)))
        throw new Error(`${entry.fileName} is not an array of numbers`);
    }
    return archive.entryCount;
  } finally {
    archive.close();
  }
}
