// A small sample of the suites. docs/figures.md has them whole.
import { expect, test } from "vitest";
import { realChecker, verdicts } from "../support/checker.js";
import { hasLibtpu } from "../support/libtpu.js";

const { validateNamed, folder } = realChecker();
const HIGHEST = { precisions: ["highest"] };

test.each(["sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"])(
  "%s passes, with an error that falls at each level",
  async (name) => {
    const result = await validateNamed(name, { modes: ["fuse"] });
    expect(verdicts(result)).toEqual(["pass", "pass", "pass"]);
    expect(result).toMatchObject({
      weights: "trained",
      revision: expect.stringMatching(/^[0-9a-f]{40}$/),
    });
    const [medium, high, highest] = result.cells.map(({ error }) => error);
    expect(medium).toBeGreaterThan(100 * high);
    expect(high).toBeGreaterThan(5 * highest);
    expect(result.advice.precision).toBe("high");
  },
);

test("a model that transformers breaks only beside a TPU does not pass", async () => {
  const result = await validateNamed("arch:doge", { ...HIGHEST, modes: ["strict"] });
  expect(result).toMatchObject({ status: "error", message: expect.stringContaining("BlockMask") });
});

test("a product's operand that is computed in the same program is split exactly", async () => {
  const settings = { ...HIGHEST, modes: ["compile"], attention: "math" };
  expect(verdicts(await validateNamed("arch:llama", settings))).toEqual(["pass"]);
});

const SEEDED = ["qwen3_moe", "t5", "llava", "glm_image_vqmodel"];

test.each(SEEDED)("arch:%s passes on seeded weights", async (type) => {
  expect(await validateNamed(`arch:${type}`, HIGHEST)).toMatchObject({
    status: "pass",
    weights: "synthetic",
  });
});

test("a decoder with grouped heads fails once a prompt is padded, as its owner's would", async () => {
  const heads = { num_attention_heads: 8, num_key_value_heads: 2 };
  const config = { model_type: "llama", architectures: ["LlamaForCausalLM"], ...heads };
  folder.write("grouped/config.json", JSON.stringify(config));
  const settings = { ...HIGHEST, workloads: ["generate"] };
  const result = await validateNamed(folder.path("grouped"), settings);
  expect(result.cells).toMatchObject([
    { reason: "mismatch", decidedBy: { output: expect.stringMatching(/^second:logits:step[12]/) } },
  ]);
  expect(result.blame.summary).toContain("passes with --attention math");
});

test("a decoder gets a verdict in every workload", async () => {
  const workloads = ["train", "generate", "shapes", "bfloat16"];
  const { cells } = await validateNamed("arch:llama", {
    ...HIGHEST,
    modes: ["fuse"],
    workloads,
    inputs: { seed: 1 },
  });
  const named = Object.fromEntries(cells.map((cell) => [`${cell.workload} ${cell.variant}`, cell]));
  expect(verdicts({ cells })).toEqual([
    "pass",
    "pass",
    "pass",
    "pass",
    "pass",
    "not-applicable",
    "pass",
  ]);
  const outputs = (name) => named[name].outputs.map((output) => output.name);
  expect(outputs("train default")).toEqual(
    expect.arrayContaining(["loss", "gradient:lm_head.weight", "update:lm_head.weight"]),
  );
  expect(outputs("generate default")).toEqual(
    ["", "second:"].flatMap((call) => [0, 1, 2].map((step) => `${call}logits:step${step}`)),
  );
  expect(named["shapes long"].outputs[0].shape[1]).toBeGreaterThan(512);
  expect(named["shapes odd"].proof.compilations).toBeGreaterThan(0);
  expect(named["bfloat16 default"].outputs[0].dtype).toBe("bfloat16");
});

test.runIf(hasLibtpu)(
  "a config alone says whether eight billion parameters fit each chip",
  async () => {
    const config = {
      model_type: "llama",
      architectures: ["LlamaForCausalLM"],
      hidden_size: 16384,
      intermediate_size: 32768,
      num_hidden_layers: 2,
      num_attention_heads: 128,
      num_key_value_heads: 8,
      vocab_size: 128256,
    };
    folder.write("llama-8b/config.json", JSON.stringify(config));
    const result = await validateNamed(folder.path("llama-8b"), {
      ...HIGHEST,
      tpuTargets: ["v5e", "v7x"],
    });
    expect(result).toMatchObject({ status: "pass", weights: "synthetic" });
    expect(result.tpuCompile).toMatchObject([
      { target: "v5e", status: "fail", reason: "too-large", dtype: "float32" },
      { target: "v7x", status: "pass" },
    ]);
    expect(result.tpuCompile[1].hbmBytes).toBeGreaterThan(32e9);
  },
);
