import { type FileHandle, open, stat } from "node:fs/promises";
import { z } from "zod";

export const LENGTH_BYTES = 8;
/** The format's own limit. */
const MAX_HEADER_BYTES = 100_000_000;
const REMEMBERED_HEADERS = 256;
/** A file that is written again within one tick of the file system's clock keeps its times. */
const FINE_TICK_MS = 20;
const COARSE_TICK_MS = 2000;

const Size = z.int().nonnegative();
const Entry = z.object({
  dtype: z.string().regex(/^(BOOL|[A-Z]+\d+\w*)$/),
  shape: z.array(Size),
  data_offsets: z.tuple([Size, Size]),
});

export interface StoredTensor {
  file: string;
  name: string;
  dtype: string;
  shape: number[];
  elements: number;
  /** From the start of the file. */
  offset: number;
  bytes: number;
}

interface Header {
  text: Buffer;
  fileBytes: number;
  tensors: Map<string, StoredTensor>;
  /** Set once the file is old enough for any change to show in this. */
  stamp?: string;
}

const remembered = new Map<string, Header>();

function malformed(file: string, problem: string): Error {
  return new Error(`${file} is not a valid safetensors file: ${problem}.`);
}

async function readBytes(handle: FileHandle, position: number, length: number): Promise<Buffer> {
  const { buffer, bytesRead } = await handle.read(Buffer.allocUnsafe(length), 0, length, position);
  return buffer.subarray(0, bytesRead);
}

/** From a file's first bytes. */
export function headerLength(file: string, prefix: Buffer, fileBytes: number): number {
  const length = prefix.length === LENGTH_BYTES ? Number(prefix.readBigUInt64LE()) : Infinity;
  if (length <= Math.min(fileBytes - LENGTH_BYTES, MAX_HEADER_BYTES)) return length;
  throw malformed(file, "its header is truncated or too long");
}

async function readHeaderText(file: string): Promise<Omit<Header, "tensors">> {
  const handle = await open(file);
  try {
    const [stats, prefix] = await Promise.all([handle.stat(), readBytes(handle, 0, LENGTH_BYTES)]);
    const length = headerLength(file, prefix, stats.size);
    return { text: await readBytes(handle, LENGTH_BYTES, length), fileBytes: stats.size };
  } finally {
    await handle.close();
  }
}

function parseEntries(file: string, text: Buffer): [string, unknown][] {
  let header: unknown;
  try {
    header = JSON.parse(text.toString());
  } catch {
    throw malformed(file, "its header is not JSON");
  }
  if (typeof header !== "object" || header === null || Array.isArray(header)) {
    throw malformed(file, "its header is not an object");
  }
  return Object.entries(header).filter(([name]) => name !== "__metadata__");
}

function parseTensor(file: string, name: string, value: unknown, dataStart: number): StoredTensor {
  const entry = Entry.safeParse(value);
  if (!entry.success) throw malformed(file, `the entry of ${JSON.stringify(name)} is malformed`);
  const { dtype, shape, data_offsets } = entry.data;
  const [start, end] = data_offsets;
  const elements = shape.reduce((product, size) => product * size, 1);
  // Every dtype but BOOL has its width in its name.
  const bits = Number(/\d+/.exec(dtype)?.[0] ?? 8);
  if ((end - start) * 8 !== elements * bits) {
    throw malformed(file, `the size of ${JSON.stringify(name)} does not fit its shape`);
  }
  return { file, name, dtype, shape, elements, offset: dataStart + start, bytes: end - start };
}

export function parseHeader(file: string, text: Buffer, fileBytes: number): Header {
  const dataStart = LENGTH_BYTES + text.length;
  const tensors = parseEntries(file, text)
    .map(([name, value]) => parseTensor(file, name, value, dataStart))
    .sort((a, b) => a.offset - b.offset || a.bytes - b.bytes);
  let end = dataStart;
  for (const tensor of tensors) {
    if (tensor.offset !== end) throw malformed(file, "its tensors overlap or leave a gap");
    end += tensor.bytes;
  }
  if (end > fileBytes) throw malformed(file, `it is truncated at ${fileBytes} of ${end} bytes`);
  if (end < fileBytes) throw malformed(file, "bytes follow its last tensor");
  return { text, fileBytes, tensors: new Map(tensors.map((tensor) => [tensor.name, tensor])) };
}

/** A file's tensors, in the order of their data. It is asked for several times for each of them. */
export async function storedTensors(file: string): Promise<ReadonlyMap<string, StoredTensor>> {
  const askedMs = Date.now();
  const { ino, size, ctimeMs } = await stat(file);
  const stamp = `${ino} ${size} ${ctimeMs}`;
  let header = remembered.get(file);
  if (header?.stamp === stamp) return header.tensors;

  const { text, fileBytes } = await readHeaderText(file);
  header = remembered.get(file);
  if (header?.fileBytes !== fileBytes || !header.text.equals(text))
    header = parseHeader(file, text, fileBytes);
  const tickMs = ctimeMs % 1000 === 0 ? COARSE_TICK_MS : FINE_TICK_MS;
  if (remembered.size >= REMEMBERED_HEADERS) remembered.clear();
  remembered.set(file, { ...header, stamp: askedMs - ctimeMs > tickMs ? stamp : undefined });
  return header.tensors;
}

export async function findTensor(file: string, name: string): Promise<StoredTensor> {
  const tensor = (await storedTensors(file)).get(name);
  if (!tensor) throw new Error(`${file} has no tensor named ${JSON.stringify(name)}.`);
  return tensor;
}
