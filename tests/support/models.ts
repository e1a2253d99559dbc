function indent(code: string, depth: number) {
  const lines = code.replace(/^\n/, "").trimEnd().split("\n");
  const margin = Math.min(...lines.filter((l) => l.trim()).map((l) => l.search(/\S/)));
  return lines.map((line) => " ".repeat(depth) + line.slice(margin)).join("\n");
}

const HEADER = `import os, signal, subprocess, sys, time
import torch
from torch import nn
from torch.nn import functional as F

def on_tpu(x):
    return x.device.type == "tpu"
`;

/** The source of a `.py` model whose forward pass takes `x`. */
export function script({
  top = "",
  init = "self.linear = nn.Linear(32, 32)",
  forward = "return self.linear(x)",
  parameters = "x",
  inputs = "(torch.randn(16, 32),)",
}) {
  return `${HEADER}
${top && indent(top, 0)}

class Model(nn.Module):
    def __init__(self):
        super().__init__()
${indent(init, 8)}

    def forward(self, ${parameters}):
${indent(forward, 8)}

def build():
    return Model(), ${inputs}
`;
}

/** Attention over padded rows. `fault` runs in the module `blocks.1`, on the device only. */
export function planted(fault: string, where: "before" | "after" = "after") {
  const code = (place: string) =>
    place === where ? `if self.faulty and on_tpu(x):\n${indent(fault, 20)}` : "pass";
  return script({
    top: `
        class Block(nn.Module):
            def __init__(self, faulty):
                super().__init__()
                self.faulty = faulty
                self.linear = nn.Linear(32, 32)

            def forward(self, x, mask):
                activation = F.gelu
                ${code("before")}
                scores = (x @ x.transpose(1, 2) / 32).masked_fill(~mask[:, None], -1e9)
                y = activation(self.linear(scores.softmax(-1) @ x + x))
                ${code("after")}
                return y`,
    init: "self.blocks = nn.ModuleList([Block(False), Block(True)])",
    parameters: "x, attention_mask",
    forward: `
        for block in self.blocks:
            x = block(x, attention_mask)
        return {"hidden": x}`,
    inputs: `{"x": torch.randn(2, 8, 32) * 2, "attention_mask": torch.arange(8) < torch.tensor([[8], [5]])}`,
  });
}

export const ENCODER_LAYER = `${HEADER}
def build():
    return nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), (torch.randn(2, 8, 32),)
`;

/** A model whose device runs `body` on `%x`, a 16 × 32 matrix, where the CPU computes `onCpu`. */
export function withStableHlo(body: string, onCpu: string) {
  const program = `func.func @main(%x: T) -> T {\n${body}\nreturn %y : T }`;
  return script({
    top: `PROGRAM = ${JSON.stringify(program.replaceAll(/\bT\b/g, "tensor<16x32xf32>"))}`,
    forward: `
      if not on_tpu(x):
          return ${onCpu}
      from torch_tpu._internal.compile import tpu_torch_compile as compiler
      return compiler.execute(compiler.compile_mlir(compiler.parse_mlir_text(PROGRAM)), [x])[0] + 0`,
  });
}
