import { join } from "node:path";
import { expect } from "vitest";
import {
  CONFIG,
  fetchModel,
  filesIn,
  PLAIN_MODEL,
  problem,
  select,
  test,
  writeFiles,
} from "../../support/hub-world.js";
import { safetensors } from "../../support/mock-hub.js";

const WEIGHTS = safetensors(10);
const TOKENIZER = { "tokenizer.json": {}, "tokenizer_config.json": {}, "spiece.model": "x" };
const adapterOn = (base) => ({
  "adapter_config.json": { base_model_name_or_path: base },
  "adapter_model.safetensors": WEIGHTS,
});

const LAYOUTS = [
  {
    name: "safetensors beside pickle and ONNX copies",
    needed: { ...PLAIN_MODEL, ...TOKENIZER, "preprocessor_config.json": {} },
    spare: [
      "pytorch_model.bin",
      "onnx/model.onnx",
      "onnx/config.json",
      "README.md",
      "trainer_state.json",
    ],
  },
  {
    name: "shards beside second copies",
    needed: {
      "config.json": CONFIG,
      "model.safetensors.index.json": { weight_map: { a: "1.safetensors", b: "1.safetensors" } },
      "1.safetensors": WEIGHTS,
    },
    spare: ["2.safetensors", "consolidated.safetensors", "original/model.safetensors"],
  },
  {
    name: "timm",
    needed: { "config.json": { architecture: "resnet18" }, "model.safetensors": WEIGHTS },
    spare: ["pytorch_model.bin"],
  },
  {
    name: "sentence-transformers",
    needed: {
      ...PLAIN_MODEL,
      "modules.json": ["", "1_Pooling", "2_Dense", "3_Normalize"].map((path) => ({
        path,
        type: "sentence_transformers.models.Module",
      })),
      "1_Pooling/config.json": {},
      "2_Dense/config.json": {},
      "2_Dense/model.safetensors": WEIGHTS,
    },
    spare: ["2_Dense/pytorch_model.bin", "openvino/openvino_model.bin"],
  },
  {
    name: "a diffusers pipeline",
    needed: {
      "model_index.json": {
        _class_name: "Pipeline",
        unet: ["diffusers", "UNet"],
        vae: ["diffusers", "Vae"],
        scheduler: ["diffusers", "Euler"],
        safety_checker: [null, null],
      },
      "unet/config.json": { _class_name: "UNet" },
      "unet/diffusion_pytorch_model.safetensors": WEIGHTS,
      "vae/config.json": { _class_name: "Vae" },
      "vae/diffusion_pytorch_model.fp16.safetensors": WEIGHTS,
      "scheduler/scheduler_config.json": {},
    },
    spare: [
      "model.safetensors",
      "unet/diffusion_pytorch_model.fp16.safetensors",
      "unet/diffusion_pytorch_model.non_ema.safetensors",
      "vae/diffusion_pytorch_model.bin",
      "safety_checker/model.safetensors",
    ],
  },
];

test.for(LAYOUTS)("asks only for the files needed: $name", async ({ needed, spare }, { hub }) => {
  hub.add("acme/m", { ...needed, ...Object.fromEntries(spare.map((path) => [path, "spare"])) });

  const { location } = await fetchModel("acme/m", { allowPickle: true });

  expect(Object.keys(needed)).toEqual(expect.arrayContaining(hub.filesRequested()));
  expect(filesIn(location)).toEqual(Object.keys(needed).sort());
});

test("sizes a pipeline by its largest component", async ({ hub }) => {
  const { needed } = LAYOUTS.find(({ name }) => name.includes("pipeline"));
  hub.add("acme/m", { ...needed, "unet/diffusion_pytorch_model.safetensors": safetensors(100) });

  expect((await fetchModel("acme/m")).float32Bytes).toBe(400);
});

test("fetches an adapter's base, and names both commits", async ({ hub }) => {
  const base = hub.add("acme/base", PLAIN_MODEL);
  const own = hub.add("acme/lora", adapterOn("acme/base"));

  const model = await fetchModel("acme/lora");

  expect(model).toMatchObject({ revision: `${own}+${base}`, float32Bytes: 4040 });
  expect(filesIn(model.location)).toEqual(["adapter_config.json", "adapter_model.safetensors"]);
  expect(filesIn(model.baseLocation)).toEqual(["config.json", "model.safetensors"]);
});

test("skips an adapter for its base's reason", async ({ hub }) => {
  hub.add("acme/base", PLAIN_MODEL, { gated: "files" });
  hub.add("acme/lora", adapterOn("acme/base"));
  hub.add("acme/loop", adapterOn("acme/loop"));

  await expect(fetchModel("acme/lora")).rejects.toMatchObject(
    problem("skip", "gated", /base model acme\/base/),
  );
  await expect(fetchModel("acme/loop")).rejects.toMatchObject(
    problem("skip", "unsupported-format", /itself an adapter/),
  );
});

test("runs a base that is too large alone, as synthetic", async ({ hub }) => {
  hub.add("acme/base", PLAIN_MODEL);
  hub.add("acme/lora", adapterOn("acme/base"));

  const model = await fetchModel("acme/lora", { maxModelBytes: 100, syntheticFallback: true });

  expect(model).toMatchObject({
    kind: "config",
    weights: "synthetic",
    note: expect.stringContaining("without the adapter"),
  });
  expect(filesIn(model.location)).toEqual(["config.json"]);
});

test("only a local adapter may have its base in a local folder", async ({ hub, dir }) => {
  const base = writeFiles(join(dir, "base"), PLAIN_MODEL);
  hub.add("acme/lora", adapterOn(base));

  const local = await fetchModel(writeFiles(join(dir, "lora"), adapterOn("../base")));

  expect(local.baseLocation).toBe(base);
  await expect(fetchModel("acme/lora")).rejects.toMatchObject(
    problem("skip", "not-found", /base model/),
  );
});

test("a folder's revision follows the model's content and nothing else", async ({ dir }) => {
  const revisionOf = async (name, files) =>
    (await fetchModel(writeFiles(join(dir, name), files))).revision;
  const original = await revisionOf("a", PLAIN_MODEL);

  expect(await revisionOf("b", { ...PLAIN_MODEL, "README.md": "hello" })).toBe(original);
  expect(await revisionOf("a", { "model.safetensors": safetensors(1000, "F32", 2) })).not.toBe(
    original,
  );
});

test("a script's revision follows its content", async ({ dir }) => {
  const revisionOf = async (text) => {
    const [model] = await select({ models: [join(writeFiles(dir, { "m.py": text }), "m.py")] });
    return (await fetchModel(model)).revision;
  };

  expect(await revisionOf("a = 1")).toBe(await revisionOf("a = 1"));
  expect(await revisionOf("a = 1")).not.toBe(await revisionOf("a = 2"));
});
