import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { listTensors, readTensor } from "../../../src/tensors/statistics.js";
import { ensurePinnedPython } from "../../../src/toolchain/pinned-environment.js";
import { tempFolder } from "../../support/temp-folder.js";

const WRITE = `
import os
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
import torch
from safetensors.torch import save_file

names = """float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz
float8_e8m0fnu int64 int32 int16 int8 uint64 uint32 uint16 uint8""".split()
patterns = torch.arange(1 << 16).to(torch.int16)
tensors = {name: patterns.clone().view(getattr(torch, name)) for name in names}
tensors["bool"] = patterns % 3 == 0
save_file(tensors, "stored")
save_file({name: tensor.double().clone() for name, tensor in tensors.items()}, "widened")
`;

test("every dtype, and every bit pattern of the narrow ones, reads as in PyTorch", async () => {
  const cwd = tempFolder();
  execFileSync(await ensurePinnedPython(console.log), ["-c", WRITE], { cwd });
  const tensors = await listTensors(join(cwd, "stored"));
  expect(new Set(tensors.map(({ dtype }) => dtype)).size).toBe(18);
  for (const { name } of tensors) {
    const actual = await readTensor({ file: join(cwd, "stored"), name });
    const expected = await readTensor({ file: join(cwd, "widened"), name });
    const firstWrong = expected.findIndex((value, i) => !Object.is(value, actual[i]));
    expect(firstWrong, name).toBe(-1);
  }
});
