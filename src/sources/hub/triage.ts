import { totalmem } from "node:os";
import { ModelProblem } from "../../protocol/errors.js";
import type { JobSettings } from "../../protocol/job.js";
import type { SKIP_REASONS } from "../../protocol/vocabulary.js";
import { knownArchitectures } from "./architectures.js";
import { LargeCheckpoint } from "./large-checkpoint.js";
import { type Component, type Layout, readLayout } from "./layout.js";
import { asObject, brokenModel, type JsonObject, type ModelFiles } from "./model-files.js";
import { float32Bytes } from "./weights.js";

export type Policy = Pick<
  JobSettings,
  "allowRemoteCode" | "allowPickle" | "syntheticFallback" | "slice" | "maxModelBytes"
>;

export interface Plan {
  /** Every file that the runner needs. */
  paths: string[];
  weights: "trained" | "synthetic";
  /** Of the real weights, even where synthetic ones stand in. */
  float32Bytes?: number;
  note?: string;
  /** Set where a slice is wanted. The rest of the plan is then that of its synthetic stand-in. */
  toSlice?: LargeCheckpoint;
  /** An adapter's base model, as its configuration names it. */
  base?: { name: string; revision?: string };
}

/** The float64 reference alone is twice the float32 size, and other copies live beside it. */
const MEMORY_PER_FLOAT32_BYTE = 8;

const FOREIGN_FORMATS: [RegExp, string][] = [
  [/\.gguf$/, "GGUF"],
  [/\.onnx$/, "ONNX"],
  [/^model\.bin$/, "CTranslate2"],
  [/\.(h5|keras|tflite|pb)$/, "TensorFlow"],
  [/\.msgpack$/, "Flax"],
  [/\.npz$/, "MLX"],
  [/\.ml(model|package|modelc)\b/, "Core ML"],
  [/openvino.*\.xml$/, "OpenVINO"],
  [/\.nemo$/, "NeMo"],
  [/\.(safetensors|pt|pth|ckpt|bin)$/, "another library's checkpoint"],
];
const LIBRARY_KEYS = ["model_type", "architectures", "architecture", "_class_name", "auto_map"];

/**
 * Decides from the small files what to fetch, or throws the reason to skip. A local folder may
 * hold a configuration alone; on the Hub that is a model whose weights are somewhere else.
 */
export async function triage(
  files: ModelFiles,
  policy: Policy,
  origin: "hub" | "local",
): Promise<Plan> {
  const layout = await readLayout(files);
  const weighted = layout.components.filter((component) => component.weights);
  const formats = foreignFormats(files);
  if (weighted.length === 0 && (origin === "hub" || formats.length > 0)) {
    const held = formats.length > 0 ? `only ${formats.join(", ")} files` : "no weights";
    throw skip("unsupported-format", `it holds ${held}, and no PyTorch model that can be loaded`);
  }
  if (layout.kind !== "adapter" && !layout.components.some(isRecognised)) {
    const message = "no config.json describes a transformers, diffusers or timm model";
    throw skip("unsupported-format", `${message}; wrap it in a .py model`);
  }
  const small = [...layout.supportFiles, ...(await codeFiles(files, layout, policy))];
  if (weighted.length === 0) {
    return { paths: small, weights: "synthetic", note: "the folder holds no weights" };
  }

  const bytes = await loadedBytes(files, layout);
  const quantized = quantization(layout);
  const obstacle = quantized ?? excessSize(bytes, policy);
  const [main, ...others] = weighted;
  if (obstacle?.reason === "too-large" && policy.slice && isSliceable(layout, main)) {
    const paths = [...small, ...others.flatMap((component) => weightFiles(component, policy))];
    const toSlice = new LargeCheckpoint(files, main?.weights?.shards ?? [], sizeLimit(policy));
    return { paths, weights: "synthetic", float32Bytes: bytes, note: obstacle.cause, toSlice };
  }
  if (obstacle && policy.syntheticFallback && layout.kind !== "adapter") {
    const size = quantized ? undefined : bytes;
    return { paths: small, weights: "synthetic", float32Bytes: size, note: obstacle.cause };
  }
  if (obstacle) throw skip(obstacle.reason, `${obstacle.cause}; ${obstacle.remedy}`);

  const paths = [...small, ...weighted.flatMap((component) => weightFiles(component, policy))];
  return { paths, weights: "trained", float32Bytes: bytes, base: baseOf(layout) };
}

export function skip(reason: (typeof SKIP_REASONS)[number], message: string): ModelProblem {
  return new ModelProblem({ status: "skip", reason }, "triage", message);
}

function foreignFormats(files: ModelFiles): string[] {
  const names = [...files.sizes.keys()].map(
    (path) => FOREIGN_FORMATS.find(([pattern]) => pattern.test(path))?.[1],
  );
  return [...new Set(names.filter((name) => name !== undefined))];
}

function isRecognised({ config }: Component): boolean {
  return LIBRARY_KEYS.some((key) => config[key]);
}

/** The Python files to fetch. `auto_map` needs none where transformers has the type built in. */
async function codeFiles(files: ModelFiles, layout: Layout, policy: Policy): Promise<string[]> {
  const builtIn = await knownArchitectures();
  const needed = layout.components
    .filter(({ config }) => !builtIn.has(String(config.model_type)))
    .flatMap(({ config }) => Object.values(asObject(config.auto_map)).flat())
    .filter((name) => typeof name === "string")
    .concat(layout.customClasses);
  const elsewhere = needed.find((name) => name.includes("--"))?.split("--")[0];
  if (elsewhere) {
    throw skip("remote-code", `its code is in ${elsewhere}, outside the commit that is checked`);
  }
  if (policy.allowRemoteCode) return [...files.sizes.keys()].filter((path) => path.endsWith(".py"));
  if (needed.length === 0) return [];
  throw skip("remote-code", `it needs its own code (${needed[0]}); --allow-remote-code runs it`);
}

/** In float32. A pipeline is checked one component at a time, so its largest one decides. */
async function loadedBytes(files: ModelFiles, layout: Layout): Promise<number> {
  const sizes: number[] = [];
  for (const { weights, config } of layout.components) {
    if (weights) sizes.push(await float32Bytes(files, weights, config));
  }
  return layout.kind === "pipeline" ? Math.max(...sizes) : sizes.reduce((a, b) => a + b, 0);
}

interface Obstacle {
  reason: "quantized" | "too-large";
  cause: string;
  remedy: string;
}

const FALLBACK_REMEDY = "--synthetic-fallback runs it shrunken, with seeded weights";

function quantization(layout: Layout): Obstacle | undefined {
  const settingsOf = (config: JsonObject): unknown =>
    config.quantization_config ?? config.quantization;
  const settings = layout.components
    .map(({ config }) => settingsOf(config) ?? settingsOf(asObject(config.text_config)))
    .find(Boolean);
  if (!settings) return undefined;
  const method = asObject(settings).quant_method;
  const cause = `its weights are quantized${typeof method === "string" ? ` (${method})` : ""}`;
  return { reason: "quantized", cause, remedy: FALLBACK_REMEDY };
}

function isSliceable({ kind }: Layout, main?: Component): boolean {
  const isTransformers = main?.folder === "." && main.config.model_type !== undefined;
  return kind !== "adapter" && isTransformers && main.weights?.format === "safetensors";
}

function sizeLimit(policy: Policy): number {
  return policy.maxModelBytes ?? memoryBytes() / MEMORY_PER_FLOAT32_BYTE;
}

function excessSize(bytes: number, policy: Policy): Obstacle | undefined {
  const limit = sizeLimit(policy);
  if (bytes <= limit) return undefined;
  const slicing = policy.slice
    ? "only a transformers model in safetensors can be sliced"
    : "--slice checks some of its layers";
  return {
    reason: "too-large",
    cause: `its weights take ${formatBytes(bytes)} in float32, and the limit is ${formatBytes(limit)}`,
    remedy: `--max-model-size raises the limit, ${slicing}, and ${FALLBACK_REMEDY}`,
  };
}

function memoryBytes(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY);
}

function formatBytes(bytes: number): string {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), units.length - 1);
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${units[power]}`;
}

function weightFiles({ weights }: Component, policy: Policy): string[] {
  if (!weights) return [];
  if (weights.format === "pickle" && !policy.allowPickle) {
    const message = `${weights.shards[0]} is a pickle, which can run code, with no safetensors copy`;
    throw skip("pickle-only", `${message}; --allow-pickle loads it`);
  }
  return weights.index ? [weights.index, ...weights.shards] : weights.shards;
}

function baseOf(layout: Layout): Plan["base"] {
  if (layout.kind !== "adapter") return undefined;
  const { base_model_name_or_path: name, revision } = layout.components[0]?.config ?? {};
  if (typeof name !== "string" || name === "") {
    throw brokenModel("adapter_config.json names no base model (base_model_name_or_path)");
  }
  return { name, revision: typeof revision === "string" ? revision : undefined };
}
