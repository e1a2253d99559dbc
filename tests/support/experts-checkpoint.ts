import { bytesOf, type Files } from "./mock-hub.js";

export const EXPERTS_CONFIG = {
  model_type: "qwen3_moe",
  architectures: ["Qwen3MoeForCausalLM"],
  num_hidden_layers: 40,
  mlp_only_layers: [0, 1, 2, 3, 4, 5],
  hidden_size: 64,
  intermediate_size: 128,
  moe_intermediate_size: 64,
  num_attention_heads: 4,
  num_key_value_heads: 2,
  head_dim: 16,
  num_experts: 8,
  num_experts_per_tok: 2,
  vocab_size: 1200,
  eos_token_id: 1199,
};

function mlp(prefix: string, inner: number) {
  return [
    [`${prefix}.gate_proj`, [inner, 64]],
    [`${prefix}.up_proj`, [inner, 64]],
    [`${prefix}.down_proj`, [64, inner]],
  ];
}

function layer(number: number) {
  const experts = [0, 1, 2, 3, 4, 5, 6, 7].flatMap((each) => mlp(`mlp.experts.${each}`, 64));
  return [
    ...["input", "post_attention"].map((name) => [`${name}_layernorm`, [64]]),
    ...["q", "o"].map((name) => [`self_attn.${name}_proj`, [64, 64]]),
    ...["k", "v"].map((name) => [`self_attn.${name}_proj`, [32, 64]]),
    ...["q", "k"].map((name) => [`self_attn.${name}_norm`, [16]]),
    ...(number < 6 ? mlp("mlp", 128) : [["mlp.gate", [8, 64]], ...experts]),
  ].map(([name, shape]) => [`model.layers.${number}.${name}`, shape]);
}

/** A mixture of experts whose first six layers are dense, in eight shards of bfloat16. */
export function expertsCheckpoint(): Files {
  let state = 1;
  const random = () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647 - 0.5;
  };
  const tensors = [
    ["model.embed_tokens", [1200, 64]],
    ...Array.from({ length: 40 }, (_, number) => layer(number)).flat(),
    ["model.norm", [64]],
    ["lm_head", [1200, 64]],
  ].map(([name, shape]) => {
    const values = Float32Array.from({ length: shape[0] * (shape[1] ?? 1) }, () =>
      shape.length > 1 ? random() / 2 : 1 + random() / 4,
    );
    const halves = new Uint16Array(values.buffer).filter((_, position) => position % 2);
    return { name: `${name}.weight`, shape, data: Buffer.from(halves.buffer) };
  });
  const files: Files = { "config.json": EXPERTS_CONFIG };
  const weight_map = {};
  for (let shard = 0; shard < 8; shard++) {
    const own = tensors.filter((_, at) => Math.floor((8 * at) / tensors.length) === shard);
    const [path, header] = [`model-${shard + 1}-of-8.safetensors`, {}];
    let end = 0;
    for (const { name, shape, data } of own) {
      header[name] = { dtype: "BF16", shape, data_offsets: [end, end + data.length] };
      weight_map[name] = path;
      end += data.length;
    }
    const [length, text] = [Buffer.alloc(8), bytesOf(header)];
    length.writeBigUInt64LE(BigInt(text.length));
    files[path] = Buffer.concat([length, text, ...own.map(({ data }) => data)]);
  }
  return { ...files, "model.safetensors.index.json": { metadata: {}, weight_map } };
}
