// The reference must be the same model in float64. Any other widens the limit by their distance.
import { describe, expect, test } from "vitest";
import { realChecker } from "../support/checker.js";

const { twins } = realChecker();
const HIGHEST = { precisions: ["highest"] };

describe("a model that asks for its dtype", () => {
  test.each([
    ["RMSNorm's own epsilon", "F.rms_norm(x * 0.005, [32])"],
    ["a branch", "F.layer_norm(x, [32], eps=1e-5 if x.dtype == torch.float32 else 1e-2)"],
    ["a choice of dtypes", "x + (0 if x.dtype in (torch.half, torch.float) else 0.01)"],
    ["finfo", "(x.relu() * 1e-3 + torch.finfo(x.dtype).eps).sqrt()"],
    ["a distribution", "torch.distributions.Categorical((x * 3).softmax(1)).logits"],
  ])("is held to its own function, with %s", async (_, value) => {
    const forward = `y = self.linear(${value})\nreturn bad(y, y * 1.0001)`;
    const { healthy, faulty } = await twins({ forward }, HIGHEST, HIGHEST);
    expect(faulty.reason).toBe("mismatch");
    expect(healthy.cells[0].reference).toBe("float64");
    expect(healthy.cells[0].error).toBeLessThan(1e-6);
  });

  test.each(["bfloat16", "autocast"])("is held to its own function in %s", async (dtype) => {
    const forward = `
      y = self.linear(x)
      y = y / (y.abs().amax() + 64 * torch.finfo(y.dtype).eps)
      return bad(y, y * 1.1)`;
    const settings = { precisions: ["medium"], dtypes: [dtype] };
    expect((await twins({ forward }, settings, settings)).faulty.reason).toBe("mismatch");
  });

  // In these the sine's rounding is large enough to look like another function.
  test("is not misled where it compares one dtype with another", async () => {
    const forward = `
      own = x.dtype
      y = self.linear(x) * (1 if x.dtype == own else 1.01)
      return bad(y, y * 1.001), (x * 1000).sin()`;
    expect((await twins({ forward }, HIGHEST, HIGHEST)).faulty.reason).toBe("mismatch");
  });

  test("leaves no float64 tensor in a library's cache of float32 ones", async () => {
    const init = `
      import functools
      os.table = functools.lru_cache(1)(lambda d, t: torch.eye(32, device=d, dtype=t))`;
    const forward = `
      y = ((x + torch.finfo(x.dtype).tiny) * 1000).sin() @ os.table(x.device, x.dtype)
      return bad(y, y * 1.01)`;
    expect((await twins({ init, forward }, HIGHEST, HIGHEST)).faulty.reason).toBe("mismatch");
  });
});

describe("a model that is another function in float64, and cannot be told its dtype,", () => {
  test.each([
    ["a dtype in a variable", "x + (0 if (d := x.dtype) and d == torch.float32 else 0.01)"],
    ["a table by dtype", "x + {torch.float32: 0}.get(x.dtype, 0.01)"],
    ["the size of an element", "x * (1 + x.element_size() / 100)"],
    ["an underflow", "x + (-120 - x.abs()).exp() * 1e25 * 1e25"],
    ["the largest float", "x + (1 / (x * 0).abs()).nan_to_num().log() / 1e4"],
  ])("is held to its own run, with %s", async (_, value) => {
    const forward = `y = self.linear(${value})\nreturn bad(y, y * 1.0001)`;
    const { healthy, faulty } = await twins({ forward }, HIGHEST, HIGHEST);
    expect(faulty.reason).toBe("mismatch");
    expect(healthy.cells[0].reference).toBe("mixed");
  });

  test.each([
    ["train", "float32", 1.0001],
    ["finetune", "float32", 1.0001],
    ["forward", "bfloat16", 1.1],
  ])("is held to its own run in %s, in %s", async (workload, dtype, fault) => {
    const forward = `
      y = self.linear(x) * (1 if x.element_size() < 8 else 1.2)
      return bad(y, y * ${fault})`;
    const settings = { ...HIGHEST, workloads: [workload], dtypes: [dtype] };
    expect((await twins({ forward }, settings, settings)).faulty.reason).toBe("mismatch");
  });

  test("does not make near ties of its choices", async () => {
    const forward = `
      choice = (self.linear(x) * (1 if x.element_size() < 8 else 3)).argmax(1)
      return bad(choice, choice.roll(1))`;
    expect((await twins({ forward }, HIGHEST, HIGHEST)).faulty.reason).toBe("mismatch");
  });

  test.each([
    ["between operators", "(x + 1e4) - 1e4"],
    ["within an operator", "F.interpolate(x.repeat(1, 999)[None], None, 1.37, 'linear')"],
  ])("is not confused with one that loses digits %s", async (_, value) => {
    const { healthy } = await twins({ forward: `return ${value}` }, HIGHEST, HIGHEST);
    expect(healthy.cells[0].reference).toBe("float64");
    expect(healthy.cells[0].error).toBeGreaterThan(2 ** -16);
  });
});

test("single numbers that have lost digits are not held to one run's luck in rounding", async () => {
  const forward = `
    def numbers(v):
        alike = F.cosine_similarity(v, v + 0.01 * v.flip(0), dim=0)
        return 1 - alike, (v + 100).square().mean() - (v + 100).mean() ** 2, (v - v.mean()).mean() + 1e-4
    found = [numbers(row) for row in x]
    return bad(found[0][0], found[0][0] * 1.2), found`;
  const parts = { forward, inputs: "(torch.randn(16, 512),)" };
  const { healthy, faulty } = await twins(parts, HIGHEST, HIGHEST);
  expect(healthy.cells[0].reference).toBe("float64");
  expect(faulty.reason).toBe("mismatch");
});

describe("no choice is taken for a near tie", () => {
  const shifted = (choice) => `choice = ${choice}\nreturn bad(choice, choice.roll(1)), x + 1`;

  test("where the model's masking depends on its dtype", async () => {
    const masked = "self.linear(x) + ((x > 0) + torch.finfo(x.dtype).tiny).log()";
    const forward = shifted(`(${masked}).argmax(1)`);
    expect((await twins({ forward })).faulty.reason).toBe("mismatch");
  });

  test("where the float64 run is set aside", async () => {
    const scores = "scores = self.linear(x) * (1 if x.element_size() == 4 else 1e9)";
    const forward = `${scores}\n${shifted("scores.argmax(1)")}, scores`;
    const { healthy, faulty } = await twins({ forward });
    expect(healthy.cells[0].reference).toBe("float32");
    expect(faulty.reason).toBe("mismatch");
  });

  test("where a table of positions lies on the edges of its buckets", async () => {
    const forward = `
      edges = torch.arange(1, 16, device=x.device) * 0.1
      bucket = torch.bucketize(torch.arange(16, device=x.device) * 0.1, edges)
      y = self.linear(x) + bucket[:, None]
      return bad(y, y + 0.5)`;
    const { healthy, faulty } = await twins({ forward });
    expect(healthy.cells[0].outputs[0].tiedShare).toBeUndefined();
    expect(faulty.reason).toBe("mismatch");
  });

  test("where the model makes it in float64, from no product", async () => {
    const forward = `
      bucket = (torch.arange(16, device=x.device).double() * 2.1 / 2.1 + 1e-9).long()
      y = self.linear(x) + bucket[:, None]
      return bad(y, y - 0.5)`;
    const { healthy, faulty } = await twins({ forward });
    expect(healthy.cells[0].outputs[0].tiedShare).toBeUndefined();
    expect(faulty.reason).toBe("mismatch");
  });
});
