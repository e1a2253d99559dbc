import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { hashFile } from "../../lib/hash.js";
import { ModelProblem } from "../../protocol/errors.js";
import { sizesUnder } from "./files.js";

/** A model's files, on the Hub or on disk, so that both get the same triage. */
export interface ModelFiles {
  /** By path relative to the model's root. */
  readonly sizes: ReadonlyMap<string, number>;
  read(path: string): Promise<Buffer>;
  readStart(path: string, bytes: number): Promise<Buffer>;
  /** `end` is left out. */
  readRange(path: string, start: number, end: number): AsyncIterable<Uint8Array>;
}

/** Deep enough for a pipeline's components and for packages of remote code. */
export const MAX_FOLDER_DEPTH = 3;

export class FolderFiles implements ModelFiles {
  private constructor(
    private readonly root: string,
    readonly sizes: ReadonlyMap<string, number>,
  ) {}

  static async open(root: string): Promise<FolderFiles> {
    return new FolderFiles(root, await sizesUnder(root, MAX_FOLDER_DEPTH));
  }

  read(path: string): Promise<Buffer> {
    return buffer(createReadStream(join(this.root, path)));
  }

  readStart(path: string, bytes: number): Promise<Buffer> {
    return buffer(createReadStream(join(this.root, path), { end: bytes - 1 }));
  }

  async *readRange(path: string, start: number, end: number): AsyncIterable<Uint8Array> {
    if (start < end) yield* createReadStream(join(this.root, path), { start, end: end - 1 });
  }

  /** Depends on the files' names and contents, and not on where the folder is. */
  async contentHash(paths: string[], signal: AbortSignal): Promise<string> {
    const hash = createHash("sha256");
    for (const path of paths.toSorted()) {
      hash.update(`${path}\0${await hashFile(join(this.root, path), signal)}\0`);
    }
    return hash.digest("hex");
  }
}

export type JsonObject = Record<string, unknown>;

export function asObject(value: unknown): JsonObject {
  return typeof value === "object" && value !== null ? (value as JsonObject) : {};
}

const MAX_JSON_BYTES = 64e6;

/** Python writes NaN and Infinity into JSON. Strings are matched so as to be left alone. */
export function withoutNonFinite(json: string, standIn = "null"): string {
  const stringOrNonFinite = /"[^"\\]*(?:\\.[^"\\]*)*"?|-?Infinity|NaN/g;
  return json.replace(stringOrNonFinite, (word) => (word.startsWith('"') ? word : standIn));
}

/** An absent file reads as an empty object. */
export async function readJson(files: ModelFiles, path: string): Promise<JsonObject> {
  const size = files.sizes.get(path);
  if (size === undefined) return {};
  if (size > MAX_JSON_BYTES) throw brokenModel(`${path} is too large to be a configuration`);
  const text = new TextDecoder().decode(await files.read(path));
  try {
    return asObject(JSON.parse(withoutNonFinite(text)));
  } catch {
    throw brokenModel(`${path} is not valid JSON`);
  }
}

export function brokenModel(message: string): ModelProblem {
  return new ModelProblem({ status: "error", reason: "load" }, "triage", message);
}
