// Rounding may carry a value over an edge where a result, or only its gradient, jumps.
import { describe, expect, test } from "vitest";
import { realChecker, verdicts } from "../support/checker.js";
import { script } from "../support/models.js";

const { validate } = realChecker();

/** One value of `y` is just above the edge. Rounding of an honest size puts the device's below it. */
function nearEdge(edge, result, fault = "1") {
  return script({
    top: "X = torch.randn(16, 32, generator=torch.Generator().manual_seed(0))",
    init: `
      self.linear = nn.Linear(32, 32)
      first = F.pad(torch.ones(1, 1), (0, 31, 0, 15))
      y = self.linear(X).detach()
      self.register_buffer("first", first)
      self.register_buffer("offset", first * (${edge} + 3e-5 - y))`,
    forward: `
      y = self.linear(x) + self.offset
      if on_tpu(x):
          y = y - 6e-5 * self.first
      return (${result}) * (${fault} if on_tpu(x) else 1)`,
    inputs: "(X,)",
  });
}

describe("a gradient may tip at", () => {
  test.each([
    ["abs", "0", "y.abs()"],
    ["hardswish", "3", "F.hardswish(y)"],
    ["hardsigmoid", "3", "F.hardsigmoid(y)"],
    ["ReLU6, in place", "6", "F.relu6(y, inplace=True)"],
    ["PReLU", "0", "F.prelu(y, y.new_full([1], 0.25))"],
    ["SELU", "0", "F.selu(y)"],
    ["amax", "y[0, 1]", "y.view(16, 16, 2).amax(2)"],
  ])("%s", async (_, edge, result) => {
    const settings = { workloads: ["train"], precisions: ["high"] };
    expect(verdicts(await validate(nearEdge(edge, result), settings))).toEqual(["pass"]);
  });

  test("a kink that nothing is near loosens no measure", async () => {
    const settings = { workloads: ["train"], precisions: ["high"] };
    const [cell] = (await validate(nearEdge("0", "(y + 9).abs() * y.round()"), settings)).cells;
    expect(cell.outputs.flatMap((o) => o.measurements.map((m) => m.measure))).not.toContain(
      "scale",
    );
  });
});

describe("a result may jump, and the other rows are held as tightly, at", () => {
  test.each([
    ["frac", "1", "y.frac()"],
    ["a remainder", "0.5", "y % 0.5"],
    ["a floor division", "0.5", "y // 0.5"],
    ["rounding in place", "0.5", "y.round_()"],
    ["bucketize", "0.5", "torch.bucketize(y, y.new_tensor([-0.5, 0.5])) + x"],
    ["a threshold", "0.5", "F.threshold(y, 0.5, -1.0)"],
    ["a cast to float8", "1.0625", "y.to(torch.float8_e4m3fn).to(y.dtype)"],
    ["the truth of a ReLU", "0", "y.relu().bool() * x"],
    ["the sign of a ReLU", "0", "y.relu().sign() * x"],
    ["atan2's cut", "0", "torch.atan2(y, -1 - x.abs())"],
    ["a ReLU's equality with zero", "0", "(y.relu() == 0) * x"],
    ["equality with the largest", "y[0, 1]", "(y[:, :2] == y[:, :2].amax(1, True)) * x[:, :2]"],
    ["inequality with the least", "y[0, 1]", "(y[:, :2].amin(1, True) != y[:, :2]) * x[:, :2]"],
    ["being the largest", "y[0, 1]", "(y[:, :2] >= y[:, :2].amax(1, True)) * x[:, :2]"],
    ["a heat map's peak", "y[0, 1]", "(y == F.max_pool1d(y, 3, 1, 1)) * x"],
    ["a peak that is found by order", "y[0, 1]", "(y >= F.max_pool1d(y, 3, 1, 1)) * x"],
  ])("%s", async (_, edge, result) => {
    const settings = { precisions: ["high"] };
    expect(verdicts(await validate(nearEdge(edge, result), settings))).toEqual(["pass"]);
    expect(verdicts(await validate(nearEdge(edge, result, "1.001"), settings))).toEqual([
      "mismatch",
    ]);
  });
});

describe("a value that was just clipped may get through, and the other rows are held as tightly, at", () => {
  // The first value comes last here, behind others that are clipped by far.
  const clipped = (clip) => `(-F.pad(y[:, :1], (5, 0), value=1.0)).${clip}`;
  test.each([
    ["a threshold", "((-y).relu() > 0) * x"],
    ["an inequality", "((-y).relu() != 0) * x"],
    ["an argmax", `x[${clipped("relu()")}.argmax(1)]`],
    ["an argmax, in place", `x[${clipped("clamp_(min=0)")}.argmax(1)]`],
    ["a sort", `x[${clipped("relu()")}.argsort(dim=1, descending=True, stable=True)[:, 0]]`],
  ])("%s", async (_, result) => {
    const settings = { precisions: ["high"] };
    expect(verdicts(await validate(nearEdge("0", result), settings))).toEqual(["pass"]);
    expect(verdicts(await validate(nearEdge("0", result, "1.001"), settings))).toEqual([
      "mismatch",
    ]);
  });

  test("but not one that was clipped by far", async () => {
    const forward = `
      y = self.linear(x)
      return (y.relu() > 0) * x if not on_tpu(x) else ((y + 0.05).relu() > 0) * x`;
    const result = await validate(script({ forward }), { precisions: ["high"] });
    expect(verdicts(result)).toEqual(["mismatch"]);
  });
});

test.each(["y.amax(1, True)", "F.max_pool1d(y, 3, 1, 1)"])(
  "winners of %s that change places in the yardsticks do not widen the other rows' limit",
  async (extreme) => {
    const forward = `
      y = self.linear(x)
      return (y == ${extreme}) * x * (1.05 if on_tpu(x) else 1)`;
    const source = script({ forward, inputs: "(torch.randn(2000, 32),)" });
    expect(verdicts(await validate(source, { precisions: ["medium"] }))).toEqual(["mismatch"]);
  },
);

describe("among a map's many near ties, each may tip, but a clear choice may not change", () => {
  function map(result, fault) {
    return script({
      init: "self.conv = nn.Conv2d(8, 4, 3, padding=1)",
      forward: `
        y = self.conv(x)
        if ${fault} and on_tpu(x):
            y = torch.where(y == y.max(), -y, y)
        return ${result}`,
      inputs: "(torch.randn(1, 8, 96, 96),)",
    });
  }

  test.each([
    ["peaks", "bfloat16", "y == F.max_pool2d(y, 3, 1, 1)"],
    ["a sigmoid's threshold", "bfloat16", "y.sigmoid() > 0.5"],
    ["a sigmoid's argmax", "autocast", "y.sigmoid().argmax(1)"],
    ["the largest, found by order", "bfloat16", "y >= y.amax(1, True)"],
    ["a softmax's argmax", "bfloat16", "y.softmax(1).argmax(1)"],
    ["a top-k filter", "bfloat16", "(z := y.view(-1, 96)) < z.topk(20)[0][:, -1:]"],
    ["levels up to each row's largest", "bfloat16", "(y.relu() / y.amax(3, True) * 255).byte()"],
    ["an image's levels", "float32", "((y / 2 + 0.5).clamp(0, 1) * 255).round().byte()"],
    ["steps finer than the noise", "float32", "(y * 1200).round().long()"],
    ["narrow buckets", "float32", "torch.bucketize(y, torch.arange(-400, 400).to(y) / 200)"],
  ])("%s, in %s", async (_, dtype, result) => {
    const settings = { precisions: ["medium"], dtypes: [dtype] };
    expect(verdicts(await validate(map(result, "False"), settings))).toEqual(["pass"]);
    expect(verdicts(await validate(map(result, "True"), settings))).toEqual(["mismatch"]);
  });
});

test("floats may be compared with booleans", async () => {
  const forward = `
    mask = (x > 0).float()
    return self.linear(x), mask == True, mask > False, mask > (x > 1)`;
  expect(verdicts(await validate(script({ forward }), { precisions: ["high"] }))).toEqual(["pass"]);
});

test("a phase may lie on either side of its cut, where the Fourier transform's own rounding decides", async () => {
  // The first frame is mirrored, so its imaginary parts are zero but for rounding.
  const forward = `
    window = torch.hann_window(400, device=x.device)
    spectrum = torch.stft(x, 400, 100, window=window, return_complex=True)
    return torch.atan2(spectrum.imag, spectrum.real).mT`;
  const source = script({ forward, inputs: "(torch.randn(2, 4000),)" });
  const [cell] = (await validate(source, { precisions: ["highest"] })).cells;
  expect(cell.status).toBe("pass");
  expect(cell.error).toBeLessThan(1e-5);
});
