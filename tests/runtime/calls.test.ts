// Everything that a call does is judged: what it returns, what it changes, and what it does again.
import { describe, expect, test } from "vitest";
import { MODES } from "../../src/protocol/vocabulary.js";
import { realChecker, verdicts } from "../support/checker.js";
import { script } from "../support/models.js";

const { validate, twins, artifact } = realChecker();
const MEDIUM = { precisions: ["medium"] };
const TRAIN = { ...MEDIUM, workloads: ["train"] };
const LINEAR = "self.linear = nn.Linear(32, 32)";

describe("a wrong change is named, though the output is right", () => {
  test.each([
    [
      "buffer:mean",
      {
        init: `${LINEAR}\nself.register_buffer("mean", torch.zeros(32))`,
        forward: "y = self.linear(x)\nself.mean.add_(bad(y, y * 2).mean(0))\nreturn y",
      },
    ],
    [
      "argument:past",
      {
        parameters: "x, past",
        inputs: "(torch.randn(4, 32), torch.randn(4, 3, 32))",
        forward: "bad(past, past.clone())[:, 1] = self.linear(x)\nreturn x + 1",
      },
    ],
    [
      "argument:past.keys.0",
      {
        parameters: "x, past",
        inputs: `(torch.randn(4, 32), {"keys": []})`,
        forward: `y = self.linear(x)\npast["keys"].append(bad(y, y.flip(0)))\nreturn y`,
      },
    ],
  ])("%s, in every mode", async (output, parts) => {
    const { faulty } = await twins(parts, { ...MEDIUM, modes: MODES }, { ...MEDIUM, modes: MODES });
    expect(faulty.cells.map((cell) => cell.decidedBy.output)).toEqual(Array(5).fill(output));
    expect(verdicts(faulty)).toEqual(Array(5).fill("mismatch"));
    expect(faulty.message).toContain(output);
  });

  test.each([
    ["attribute:last", "y = self.linear(x)\nself.last = bad(y, y + 1)\nreturn y"],
    ["argument:x", "y = self.linear(x)\nbad(x.clone(), x).zero_()\nreturn y"],
    [
      "parameter:linear.bias",
      "y, bias = self.linear(x), self.linear.bias.data\nbad(bias.clone(), bias).mul_(2)\nreturn y",
    ],
  ])("%s", async (output, forward) => {
    const { faulty } = await twins({ forward }, MEDIUM, MEDIUM);
    expect(faulty.cells[0]).toMatchObject({ reason: "mismatch", decidedBy: { output } });
  });

  test("blame finds the module that holds the buffer, and the reproducer holds it too", async () => {
    const top = `
      class Meter(nn.Module):
          def __init__(self):
              super().__init__()
              self.register_buffer("peak", torch.zeros(32))
          def forward(self, x):
              self.peak.copy_(x.amin(0) if on_tpu(x) else x.amax(0))
              return x`;
    const init = "self.net = nn.Sequential(nn.Linear(32, 32), Meter())";
    const result = await validate(script({ top, init, forward: "return self.net(x)" }), MEDIUM);
    expect(result.blame).toMatchObject({ kind: "op", module: "net.1", op: "aten::amin" });
    expect(JSON.parse(artifact(result, "reproducer/case.json")).module).toBe("net.1");
  });

  test("the unwritten part of a torch.empty cache is no result", async () => {
    const init = `${LINEAR}\nself.register_buffer("cache", torch.empty(4, 16, 32))`;
    const forward = "self.cache[0] = self.linear(x)\nreturn x + 1";
    expect(verdicts(await validate(script({ init, forward }), MEDIUM))).toEqual(["pass"]);
  });
});

describe("the second call", () => {
  test.each([
    ["floats", "(torch.randn(1, 32),)", "x"],
    ["tokens", "(torch.arange(8)[None],)", "F.one_hot(x, 32).to(self.linear.weight.dtype)"],
  ])("has other %s, so a stale result fails", async (_, inputs, features) => {
    const init = `${LINEAR}\nself.seen = []`;
    const forward = `
      y = self.linear(${features})
      self.seen.append(y.tolist())
      return bad(y, y.new_tensor(self.seen[0]))`;
    const { faulty } = await twins({ init, forward, inputs }, MEDIUM, MEDIUM);
    expect(faulty.cells[0]).toMatchObject({
      reason: "mismatch",
      decidedBy: { output: "second:output" },
    });
    expect(faulty.blame.summary).not.toContain("rounding");
  });

  test("keeps to values that the model accepts", async () => {
    const forward = "assert (x.diff() > 0).all()\nreturn self.linear(x.log())";
    const inputs = "(torch.rand(4, 32).cumsum(1),)";
    const [cell] = (await validate(script({ forward, inputs }), MEDIUM)).cells;
    expect(cell.status).toBe("pass");
    expect(cell.outputs.map(({ name }) => name)).toEqual(["output", "second:output"]);
  });

  test("is left out, with a note, where PyTorch's own CPU cannot make it", async () => {
    const source = script({
      init: `${LINEAR}\nself.once = [1]`,
      forward: "return self.linear(x) * self.once.pop()",
    });
    const result = await validate(source, MEDIUM);
    expect(result.status).toBe("pass");
    expect(result.info.notes.join()).toContain("only the first is checked");
  });
});

test("nothing that one cell leaves reaches the next, wherever the model keeps it", async () => {
  const top = `
    import functools, types
    CALLS = {"nested": []}
    @functools.cache
    def tally():
        return []`;
  const init = `${LINEAR}\nself.memo = types.SimpleNamespace(counts=[[0]])`;
  const forward = `
    self.memo.counts[0][0] += 1
    CALLS["nested"].append(0)
    tally().append(0)
    Model.calls = getattr(Model, "calls", 0) + 1
    self.linear.weight.data.mul_(1.5)
    return self.linear(x) * (self.memo.counts[0][0] + len(CALLS["nested"]) + len(tally()) + Model.calls)`;
  const result = await validate(script({ top, init, forward }), { modes: ["strict", "fuse"] });
  expect(verdicts(result)).toEqual(Array(6).fill("pass"));
});

describe("train", () => {
  test("checks the gradient of a floating input, marked or not", async () => {
    const forward = "return self.linear(bad(x, x.detach() + 3 * (x - x.detach())))";
    const { faulty } = await twins({ forward }, TRAIN, TRAIN);
    expect(faulty.cells[0]).toMatchObject({
      reason: "mismatch",
      decidedBy: { output: "gradient:argument:x" },
    });
  });

  test("also trains on inputs that take none, where TorchTPU's grid_sample gives zeros", async () => {
    const forward = `grid = self.linear(x.flatten(1)).tanh().view(-1, 4, 4, 2)
return F.grid_sample(x, grid, align_corners=False)`;
    const source = script({ forward, inputs: "(torch.randn(4, 1, 4, 8),)" });
    const result = await validate(source, { ...TRAIN, precisions: ["highest"] });
    expect(result.message).toMatch(/^third:gradient:linear.weight: it is all zeros/);
    expect(result.blame.op).toMatch(/grid_sampler_2d_backward/);
    expect(artifact(result, "reproducer/case.json")).toContain("grid_sampler_2d_backward");
  });

  test.each([
    ["integers", { init: "self.linear = nn.Embedding(9, 32)", inputs: "(torch.arange(9),)" }],
    ["marked", { inputs: "(torch.randn(16, 32, requires_grad=True),)" }],
    ["all that takes a gradient", { init: `${LINEAR}.requires_grad_(False)` }],
  ])("makes no third call where the inputs are %s", async (_, parts) => {
    const [cell] = (await validate(script(parts), TRAIN)).cells;
    expect(cell.status).toBe("pass");
    const losses = cell.outputs.map(({ name }) => name).filter((name) => name.endsWith("loss"));
    expect(losses).toEqual(["loss", "second:loss"]);
  });

  test("takes a model that writes into one input, ties its weights and gives complex numbers", async () => {
    const init = `${LINEAR}\nself.again = nn.Linear(32, 32)\nself.again.weight = self.linear.weight`;
    const forward =
      "y = self.again(self.linear(x))\nscratch.add_(1)\nreturn x.to(torch.result_type(y, 1j)) @ torch.complex(y, scratch).conj().T";
    const inputs = "tuple(torch.randn(2, 16, 32))";
    const result = await validate(
      script({ init, forward, inputs, parameters: "x, scratch" }),
      TRAIN,
    );
    expect(result.status).toBe("pass");
    expect(result.cells[0].outputs.map(({ name }) => name)).toEqual(
      expect.arrayContaining([
        "gradient:argument:x",
        "argument:scratch",
        "second:gradient:linear.weight",
      ]),
    );
    expect(result.info.notes.join()).toContain("again.weight is tied to linear.weight");
  });
});

test("inputs keep their strides, shared memory, identity, dtype and requires_grad", async () => {
  const top = "BASE = torch.randn(32, 32)\nSAME = torch.randn(4, 32, requires_grad=True)";
  const forward = `
    assert x.stride() == (2, 32) and wide.stride() == (0, 1) and same is twin and same.requires_grad
    assert not on_tpu(x) or half.dtype == torch.bfloat16
    row.mul_(2)
    return self.linear(x), wide * same, half * half`;
  const inputs =
    "(BASE.T[::2], BASE[3], torch.randn(32).expand(4, 32), SAME, SAME, torch.randn(64).bfloat16())";
  const result = await validate(
    script({ top, forward, inputs, parameters: "x, row, wide, same, twin, half" }),
    MEDIUM,
  );
  expect(result.status).toBe("pass");
  expect(result.cells[0].outputs.map(({ name }) => name)).toContain("argument:x");
});
