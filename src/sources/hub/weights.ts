import { posix } from "node:path";
import {
  asObject,
  brokenModel,
  type JsonObject,
  type ModelFiles,
  readJson,
} from "./model-files.js";
import { isSafePath } from "./names.js";

/** One copy of one component's weights. */
export interface Weights {
  format: "safetensors" | "pickle";
  shards: string[];
  index?: string;
}

export const MODEL_STEMS = ["model", "diffusion_pytorch_model", "pytorch_model"];
export const ADAPTER_STEMS = ["adapter_model"];

/** In order of preference. A half-precision variant is taken only where it is the only copy. */
const SUFFIXES = [
  ".safetensors",
  ".safetensors.index.json",
  ...["fp32", "bf16", "fp16"].flatMap((variant) => [
    `.${variant}.safetensors`,
    `.safetensors.index.${variant}.json`,
  ]),
  ".bin",
  ".bin.index.json",
];
/** Named like a pickle, but CTranslate2's own format. */
const NOT_PYTORCH = "model.bin";

export async function findWeights(
  files: ModelFiles,
  folder: string,
  stems: string[],
): Promise<Weights | undefined> {
  const names = SUFFIXES.flatMap((suffix) => stems.map((stem) => stem + suffix));
  const name = names.find(
    (each) => each !== NOT_PYTORCH && files.sizes.has(posix.join(folder, each)),
  );
  if (!name) return undefined;
  const path = posix.join(folder, name);
  const shards = name.endsWith(".json") ? await readShards(files, path) : [path];
  const format = shards.every((shard) => shard.endsWith(".safetensors")) ? "safetensors" : "pickle";
  return { format, shards, index: name.endsWith(".json") ? path : undefined };
}

/** Repositories often hold second copies of their shards, so only the index can be trusted. */
async function readShards(files: ModelFiles, index: string): Promise<string[]> {
  const names = new Set(Object.values(asObject((await readJson(files, index)).weight_map)));
  if (names.size === 0) throw brokenModel(`${index} names no weights`);
  return [...names].map((name) => {
    const safe = typeof name === "string" && isSafePath(name);
    const path = safe ? posix.join(posix.dirname(index), name) : "";
    if (files.sizes.has(path)) return path;
    throw brokenModel(`${index} names ${JSON.stringify(name)}, which is not in the model`);
  });
}

const USUAL_HEADER_BYTES = 128 * 1024;
const MAX_HEADER_BYTES = 100e6;

/** The first shard's header says how far it grows in float32, and the rest are taken to be alike. */
export async function float32Bytes(
  files: ModelFiles,
  weights: Weights,
  config: JsonObject,
): Promise<number> {
  const stored = weights.shards.reduce((sum, path) => sum + (files.sizes.get(path) ?? 0), 0);
  const [first = ""] = weights.shards;
  const measured = weights.format === "safetensors" ? await headerGrowth(files, first) : undefined;
  const declared = /float16$/.test(String(config.dtype ?? config.torch_dtype)) ? 2 : 1;
  return Math.round(stored * (measured ?? declared));
}

async function headerGrowth(files: ModelFiles, path: string): Promise<number | undefined> {
  const size = files.sizes.get(path) ?? 0;
  let start = await files.readStart(path, USUAL_HEADER_BYTES);
  if (start.toString("latin1", 0, 23) === "version https://git-lfs") {
    throw brokenModel(`${path} is a Git LFS pointer, not weights; run "git lfs pull"`);
  }
  // A damaged header is left to the checksum, or to the loader, to report.
  if (start.length < 8) return undefined;
  const end = 8 + Number(start.readBigUInt64LE());
  if (end > Math.min(size, MAX_HEADER_BYTES)) return undefined;
  if (end > start.length) start = await files.readStart(path, end);
  const elements = countElements(start.toString("utf8", 8, end));
  return elements ? (4 * elements) / size : undefined;
}

function countElements(header: string): number | undefined {
  try {
    const { __metadata__, ...tensors } = JSON.parse(header) as Record<string, { shape: number[] }>;
    const counts = Object.values(tensors).map(({ shape }) => shape.reduce((a, b) => a * b, 1));
    return counts.reduce((a, b) => a + b, 0);
  } catch {
    return undefined;
  }
}
