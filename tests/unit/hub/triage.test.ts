import { join } from "node:path";
import { describe, expect, onTestFinished, vi } from "vitest";
import { materializeConfig } from "../../../src/sources/hub/materialize.js";
import {
  CONFIG,
  fetchModel,
  filesIn,
  PLAIN_MODEL,
  problem,
  QUIET,
  settingsWith,
  specOf,
  test,
  writeFiles,
} from "../../support/hub-world.js";
import { MOCK_TOKEN, safetensors } from "../../support/mock-hub.js";

const withConfig = (config) => ({ ...PLAIN_MODEL, "config.json": config });
const AUTO_MAP = { AutoModel: "modeling.Net" };
const PICKLED = { "config.json": CONFIG, "pytorch_model.bin": "pickle" };
const CUSTOM = { ...withConfig({ model_type: "homemade", auto_map: AUTO_MAP }), "modeling.py": "" };
const QUANTIZED = withConfig({ ...CONFIG, quantization_config: { quant_method: "awq" } });

const SKIPS = [
  ["a pickle", PICKLED, "pickle-only", /--allow-pickle/],
  [
    "a pickle behind a safetensors index",
    { ...PICKLED, "model.safetensors.index.json": { weight_map: { a: "pytorch_model.bin" } } },
    "pickle-only",
    /--allow-pickle/,
  ],
  ["remote code", CUSTOM, "remote-code", /modeling.Net.*--allow-remote-code/],
  [
    "code in another repository",
    withConfig({ model_type: "homemade", auto_map: { AutoModel: "other/code--modeling.Net" } }),
    "remote-code",
    /other\/code/,
  ],
  ["quantized weights", QUANTIZED, "quantized", /awq.*--synthetic-fallback/],
  [
    "a quantized text tower",
    withConfig({ ...CONFIG, text_config: { quantization_config: {} } }),
    "quantized",
    /quantized/,
  ],
  ["GGUF", { "m.Q4.gguf": "x" }, "unsupported-format", /only GGUF/],
  ["ONNX", { "config.json": CONFIG, "onnx/model.onnx": "x" }, "unsupported-format", /only ONNX/],
  ["CTranslate2", { "config.json": {}, "model.bin": "x" }, "unsupported-format", /CTranslate2/],
  ["an unknown library", withConfig({ width: 3 }), "unsupported-format", /\.py model/],
];

const BROKEN = [
  ["a cut configuration", withConfig('{"model_type'), /config.json is not valid JSON/],
  [
    "a shard outside the model",
    {
      "config.json": CONFIG,
      "model.safetensors.index.json": { weight_map: { a: "../x.safetensors" } },
    },
    /not in the model/,
  ],
  [
    "a Git LFS pointer",
    { ...PLAIN_MODEL, "model.safetensors": "version https://git-lfs.github.com/spec/v1" },
    /git lfs pull/,
  ],
];

describe.for(["hub", "folder"])("from a %s", (origin) => {
  const publish = (hub, dir, files) => {
    if (origin === "folder") return writeFiles(join(dir, "model"), files);
    hub.add("acme/m", files);
    return "acme/m";
  };

  test.for(SKIPS)("skips %s", async ([, files, reason, message], { hub, dir }) => {
    await expect(fetchModel(publish(hub, dir, files))).rejects.toMatchObject(
      problem("skip", reason, message),
    );
    expect(
      filesIn(join(dir, "hub")).filter((path) => /\.(bin|safetensors|py)$/.test(path)),
    ).toEqual([]);
  });

  test.for(BROKEN)("names the fault in %s", async ([, files, message], { hub, dir }) => {
    await expect(fetchModel(publish(hub, dir, files))).rejects.toMatchObject(
      problem("error", "load", message),
    );
  });

  test.for([
    ["allowPickle", PICKLED, "pytorch_model.bin"],
    ["allowRemoteCode", CUSTOM, "modeling.py"],
  ])("%s lets the model through", async ([flag, files, path], { hub, dir }) => {
    const { location } = await fetchModel(publish(hub, dir, files), { [flag]: true });
    expect(filesIn(location)).toContain(path);
  });

  test("measures half-precision weights by their size in float32", async ({ hub, dir }) => {
    const model = publish(hub, dir, {
      ...PLAIN_MODEL,
      "model.safetensors": safetensors(1000, "BF16"),
    });

    expect((await fetchModel(model, { maxModelBytes: 4000 })).float32Bytes).toBe(4000);
    await expect(fetchModel(model, { maxModelBytes: 3000 })).rejects.toMatchObject(
      problem("skip", "too-large", /4 kB.*3 kB.*--max-model-size.*--synthetic-fallback/),
    );
  });

  test("falls back to the configuration of a quantized model", async ({ hub, dir }) => {
    const model = await fetchModel(publish(hub, dir, QUANTIZED), { syntheticFallback: true });
    expect(model).toMatchObject({
      kind: "config",
      weights: "synthetic",
      note: expect.stringContaining("awq"),
    });
  });
});

test("needs no remote code for a type that transformers has", async ({ hub }) => {
  hub.add("acme/m", { ...CUSTOM, "config.json": { ...CONFIG, auto_map: AUTO_MAP } });
  expect(filesIn((await fetchModel("acme/m")).location)).toEqual([
    "config.json",
    "model.safetensors",
  ]);
});

test("reads a configuration in which Python wrote Infinity", async ({ hub }) => {
  hub.add("acme/m", withConfig('{"model_type": "mamba2", "time_step_limit": [0.0, Infinity]}'));
  expect((await fetchModel("acme/m")).kind).toBe("folder");
});

test("by default allows an eighth of the cgroup's memory", async ({ hub }) => {
  hub.add("acme/m", PLAIN_MODEL);
  const memory = vi.spyOn(process, "constrainedMemory").mockReturnValue(31_999);
  onTestFinished(() => memory.mockRestore());
  await expect(fetchModel("acme/m")).rejects.toMatchObject(problem("skip", "too-large", /4 kB/));

  memory.mockReturnValue(32_000);
  expect((await fetchModel("acme/m")).kind).toBe("folder");
});

test("gives a model's configuration and real size without its weights", async ({ hub }) => {
  hub.add("acme/m", { ...PLAIN_MODEL, "tokenizer.json": {} });

  const model = await materializeConfig(specOf("acme/m"), settingsWith(), QUIET);
  await model.release();

  expect(model).toMatchObject({ kind: "config", weights: "synthetic", float32Bytes: 4000 });
  expect(filesIn(model.location)).toEqual(["config.json", "tokenizer.json"]);
  expect(filesIn((await fetchModel("acme/m")).location)).toContain("model.safetensors");
});

test("a configuration alone is synthetic in a folder, and skipped on the Hub", async ({
  hub,
  dir,
}) => {
  const files = { "config.json": CONFIG };
  hub.add("acme/m", files);

  expect(await fetchModel(writeFiles(join(dir, "m"), files))).toMatchObject({
    kind: "config",
    weights: "synthetic",
  });
  await expect(fetchModel("acme/m")).rejects.toMatchObject(
    problem("skip", "unsupported-format", /no weights/),
  );
});

test.for([false, true])(
  "skips a gated model until there is a token (mirror: %s)",
  async (isMirror, { hub }) => {
    hub.isMirror = isMirror;
    hub.add("acme/m", PLAIN_MODEL, { gated: "files" });
    await expect(fetchModel("acme/m")).rejects.toMatchObject(problem("skip", "gated", /HF_TOKEN/));

    vi.stubEnv("HF_TOKEN", MOCK_TOKEN);
    expect((await fetchModel("acme/m")).kind).toBe("folder");
  },
);

test("skips a folder that this worker does not have", async ({ dir }) => {
  await expect(fetchModel(join(dir, "absent"))).rejects.toMatchObject(
    problem("skip", "not-found", /absent/),
  );
});
