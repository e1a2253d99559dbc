// The weights of a model that is too large to fetch, of which single tensors can be had.
import { open } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import pLimit from "p-limit";
import type { Reply } from "../../protocol/runner.js";
import {
  headerLength,
  LENGTH_BYTES,
  parseHeader,
  type StoredTensor,
} from "../../tensors/safetensors.js";
import type { ModelFiles } from "./model-files.js";

const inTurn = pLimit(4);

type Wanted = Reply<"planSlice">["tensors"][number];

export class LargeCheckpoint {
  constructor(
    private readonly files: ModelFiles,
    readonly shards: string[],
    /** The float32 size that a slice of it may have. */
    readonly limitBytes: number,
  ) {}

  /** From the shards' headers. */
  async tensors(): Promise<Map<string, StoredTensor>> {
    const headers = await inTurn.map(this.shards, async (path) => {
      const size = this.files.sizes.get(path) ?? 0;
      const length = headerLength(path, await this.files.readStart(path, LENGTH_BYTES), size);
      const text = await buffer(this.files.readRange(path, LENGTH_BYTES, LENGTH_BYTES + length));
      return [...parseHeader(path, text, size).tensors];
    });
    return new Map(headers.flat());
  }

  /** Writes one safetensors file, and holds no tensor in memory. */
  async copy(
    stored: ReadonlyMap<string, StoredTensor>,
    wanted: readonly Wanted[],
    target: string,
    onTensor: (done: number) => void,
  ): Promise<void> {
    const parts = laidOut(stored, wanted);
    const header = headerOf(parts);
    const output = await open(target, "wx");
    const failures: unknown[] = [];
    let done = 0;
    const copyOne = async ({ source, start, bytes }: Part): Promise<void> => {
      let position = header.length + start;
      const chunks = this.files.readRange(source.file, source.offset, source.offset + bytes);
      for await (const chunk of chunks)
        position += (await output.write(chunk, 0, chunk.length, position)).bytesWritten;
      if (position < header.length + start + bytes)
        throw new Error(`${source.name} could not be copied whole.`);
      onTensor(++done);
    };
    try {
      await output.write(header);
      // Every copy ends before a failure is thrown, so that none outlives the file.
      await inTurn.map(parts, async (part) => {
        if (failures.length === 0) await copyOne(part).catch((error) => failures.push(error));
      });
    } finally {
      await output.close();
    }
    if (failures.length > 0) throw failures[0];
  }
}

interface Part extends Omit<Wanted, "source"> {
  source: StoredTensor;
  start: number;
  bytes: number;
}

const widthOf = ({ bytes, elements }: StoredTensor): number => bytes / (elements || 1);

/** The widest dtypes come first, which keeps every tensor aligned. */
function laidOut(stored: ReadonlyMap<string, StoredTensor>, wanted: readonly Wanted[]): Part[] {
  let end = 0;
  return wanted
    .map((each) => ({ ...each, source: stored.get(each.source) as StoredTensor }))
    .sort((a, b) => widthOf(b.source) - widthOf(a.source))
    .map((each) => {
      const bytes = each.shape.reduce((product, size) => product * size, widthOf(each.source));
      end += bytes;
      return { ...each, start: end - bytes, bytes };
    });
}

function headerOf(parts: readonly Part[]): Buffer {
  const entries = parts.map(({ name, shape, source, start, bytes }) => [
    name,
    { dtype: source.dtype, shape, data_offsets: [start, start + bytes] },
  ]);
  const text = JSON.stringify({ __metadata__: { format: "pt" }, ...Object.fromEntries(entries) });
  const length = Math.ceil(Buffer.byteLength(text) / LENGTH_BYTES) * LENGTH_BYTES;
  const header = Buffer.alloc(LENGTH_BYTES + length, " ");
  header.writeBigUInt64LE(BigInt(length));
  header.write(text, LENGTH_BYTES);
  return header;
}
