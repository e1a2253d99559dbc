import { posix } from "node:path";
import { asObject, type JsonObject, type ModelFiles, readJson } from "./model-files.js";
import { ADAPTER_STEMS, findWeights, MODEL_STEMS, type Weights } from "./weights.js";

export interface Component {
  /** Relative to the model's root, which is ".". */
  folder: string;
  config: JsonObject;
  weights?: Weights;
}

/** What a model is made of, read from its small files alone. */
export interface Layout {
  kind: "single" | "adapter" | "pipeline" | "modules";
  components: Component[];
  /** Configuration, tokenizer and processor files. */
  supportFiles: string[];
  /** Classes that a pipeline or a module list takes from the model's own Python files. */
  customClasses: string[];
}

const ADAPTER_CONFIG = "adapter_config.json";
const SUPPORT_NAME =
  /config|token|vocab|merges|modules|model_index|normalizer|template|piece|spm|bpe|dict|emoji/i;
const SUPPORT_EXTENSION = /\.(json|txt|model|jinja|spm|tiktoken|codes|bpe|tokenizer)$/;
const MAX_SUPPORT_BYTES = 100e6;

export async function readLayout(files: ModelFiles): Promise<Layout> {
  if (files.sizes.has(ADAPTER_CONFIG)) {
    const weights = await findWeights(files, ".", ADAPTER_STEMS);
    if (weights) return adapterLayout(files, weights);
  }
  if (files.sizes.has("model_index.json")) return pipelineLayout(files);
  if (files.sizes.has("modules.json")) return modulesLayout(files);
  return layoutOf(files, "single", [], []);
}

async function adapterLayout(files: ModelFiles, weights: Weights): Promise<Layout> {
  return {
    kind: "adapter",
    components: [{ folder: ".", config: await readJson(files, ADAPTER_CONFIG), weights }],
    supportFiles: [ADAPTER_CONFIG, ...supportFilesIn(files, ["."])],
    customClasses: [],
  };
}

/** A diffusers pipeline maps each component's folder to a `[library, class]` pair. */
async function pipelineLayout(files: ModelFiles): Promise<Layout> {
  const entries = Object.entries(await readJson(files, "model_index.json")).flatMap(
    ([folder, pair]) =>
      Array.isArray(pair) && pair[0] && !folder.startsWith("_") ? [{ folder, pair }] : [],
  );
  const custom = entries.filter(({ folder, pair }) => files.sizes.has(`${folder}/${pair[0]}.py`));
  const folders = entries.map(({ folder }) => folder);
  return layoutOf(
    files,
    "pipeline",
    folders,
    custom.map(({ pair }) => pair.join(".")),
  );
}

async function modulesLayout(files: ModelFiles): Promise<Layout> {
  const modules = Object.values(await readJson(files, "modules.json")).map(asObject);
  const folders = modules.map(({ path }) => posix.normalize(String(path ?? "")));
  const types = modules.map(({ type }) => String(type));
  const custom = types.filter((type) => files.sizes.has(`${type.split(".")[0]}.py`));
  return layoutOf(files, "modules", folders, custom);
}

async function layoutOf(
  files: ModelFiles,
  kind: Layout["kind"],
  subfolders: string[],
  customClasses: string[],
): Promise<Layout> {
  const folders = [...new Set([".", ...subfolders])];
  const components: Component[] = [];
  // Weights at a pipeline's root are a second copy of its components.
  for (const folder of kind === "pipeline" ? subfolders : folders) {
    components.push({
      folder,
      config: await readJson(files, posix.join(folder, "config.json")),
      weights: await findWeights(files, folder, MODEL_STEMS),
    });
  }
  return { kind, components, supportFiles: supportFilesIn(files, folders), customClasses };
}

function supportFilesIn(files: ModelFiles, folders: string[]): string[] {
  const isSupport = ([path, size]: [string, number]): boolean => {
    const { dir, base } = posix.parse(path);
    return (
      folders.includes(dir || ".") &&
      SUPPORT_NAME.test(base) &&
      SUPPORT_EXTENSION.test(base) &&
      base !== ADAPTER_CONFIG &&
      size <= MAX_SUPPORT_BYTES
    );
  };
  return [...files.sizes].filter(isSupport).map(([path]) => path);
}
