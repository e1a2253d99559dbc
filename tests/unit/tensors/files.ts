import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { tempFolder } from "../../support/temp-folder.js";

export const newFile = () => join(tempFolder(), "t.safetensors");
export const floats = (length: number) => ({
  dtype: "F32",
  data: new Float32Array(length).fill(1),
});

export const ARRAYS = {
  F64: Float64Array,
  F32: Float32Array,
  I32: Int32Array,
  I16: Int16Array,
  I8: Int8Array,
  U32: Uint32Array,
  U16: Uint16Array,
  U8: Uint8Array,
};

type Stored = { dtype: string; data: ArrayBufferView & { length: number }; shape?: number[] };

export function withHeader(header: unknown, data: Buffer) {
  const text = Buffer.from(typeof header === "string" ? header : JSON.stringify(header));
  const length = Buffer.alloc(8);
  length.writeBigUInt64LE(BigInt(text.length));
  return Buffer.concat([length, text, data]);
}

/** The header is not padded, so the data is seldom aligned. */
export function saveTensors(file: string, tensors: Record<string, Stored>) {
  const header: Record<string, unknown> = { __metadata__: { format: "pt" } };
  let offset = 0;
  for (const [name, { dtype, data, shape = [data.length] }] of Object.entries(tensors)) {
    header[name] = { dtype, shape, data_offsets: [offset, offset + data.byteLength] };
    offset += data.byteLength;
  }
  const parts = Object.values(tensors).map(({ data }) => Buffer.from(data.buffer));
  writeFileSync(file, withHeader(header, Buffer.concat(parts)));
  return file;
}
