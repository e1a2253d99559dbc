import { describe, expect, test } from "vitest";
import { MODES } from "../../src/protocol/vocabulary.js";
import { realChecker, verdicts } from "../support/checker.js";
import { ENCODER_LAYER, planted, script } from "../support/models.js";

const { validate, twins, artifact } = realChecker();
const ALL_MODES = { modes: MODES, precisions: ["highest"] };
const HIGHEST = { precisions: ["highest"] };

describe("a fault on the device alone", () => {
  test("the healthy twin passes in all five modes, with proof of its path", async () => {
    const result = await validate(planted("pass"), { modes: MODES });
    expect(verdicts(result)).toEqual(Array(15).fill("pass"));
    expect(result.blame).toBeUndefined();
    for (const cell of result.cells) {
      expect(cell.proof.executions).toBeGreaterThan(0);
      expect(cell.confirmation).toBeUndefined();
    }
    const compiled = result.cells.find(({ mode }) => mode === "compile");
    expect(compiled.proof).toMatchObject({ graphs: 1, graphBreaks: 0 });
    expect(result.graph.operators["aten::linear"]).toMatchObject({ count: 2 });
    expect(artifact(result, "graph.mlir")).toContain("stablehlo.dot_general");
  });

  test.each([
    ["zeros", "y = y * 0", "after", "aten::mul"],
    ["a wrong scale", "y = y * 1.001", "after", "aten::mul"],
    [
      "a wrong activation",
      `activation = lambda v: F.gelu(v, approximate="tanh")`,
      "before",
      "aten::gelu",
    ],
    ["a dropped mask", "mask = mask | True", "before", "aten::bitwise_or"],
    ["one wrong element", "y[0, 3, 7] += 0.001", "after", "aten::add_"],
  ])("%s fails in all five modes, and is blamed", async (_, fault, where, op) => {
    const result = await validate(planted(fault, where), ALL_MODES);
    expect(verdicts(result)).toEqual(Array(5).fill("mismatch"));
    expect(result.cells.map((cell) => cell.confirmation.reason)).toEqual(Array(5).fill("mismatch"));
    expect(result.blame).toMatchObject({ kind: "op", module: "blocks.1", op });
    expect(result.blame.source).toMatch(/model\d+\.py:\d+$/);
    const over = result.blame.layers.filter(({ error, limit }) => error > limit);
    expect(over.map(({ module }) => module)).toEqual(["blocks.1"]);
  });

  test.each([
    ["all ones", "torch.ones_like(y)", "rms|max|centred|rows|channels"],
    ["twice the reference", "y * 2", "rms|max|centred|rows|channels"],
    ["the reference plus five", "y + 5", "rms|max|rows|channels"],
    ["a NaN", "y.index_fill(0, torch.tensor([1], device=x.device), float('nan'))", "non-finite"],
    ["another shape", "y[:8]", "shape"],
    ["another dtype", "y.bfloat16()", "dtype"],
    ["no output", "None", "missing"],
  ])("%s fails even at medium", async (_, wrong, measure) => {
    const forward = `y = self.linear(x)\nreturn {"a": [x + 1, {"deep": ${wrong} if on_tpu(x) else y}]}`;
    const [cell] = (await validate(script({ forward }), { precisions: ["medium"] })).cells;
    expect(cell).toMatchObject({ status: "fail", reason: "mismatch", stage: "compare" });
    expect(cell.decidedBy).toMatchObject({
      output: "a.1.deep",
      measure: expect.stringMatching(measure),
    });
  });

  test("a NaN is not lost in a minimum or a maximum, where a TPU would pass it on", async () => {
    const forward = `
      y = x.masked_fill(x > 1, bad(x.new_tensor(-9.0), x.new_tensor(float("nan"))))
      return y.clamp(-1, 1), y.amax(1), torch.maximum(x, y), y.erf(), F.max_pool1d(y, 4)`;
    const { faulty } = await twins({ forward }, { modes: ["strict", "compile"] });
    const defects = faulty.cells.flatMap(({ outputs }) => outputs.map((o) => o.defect?.kind));
    const [cells, calls, outputs] = [6, 2, 5];
    expect(defects.filter((kind) => kind === "non-finite")).toHaveLength(cells * calls * outputs);
  });

  test("a missing operator is named, with every other that the graph lacks", async () => {
    const forward = "return torch.special.bessel_j1(torch.special.bessel_j0(self.linear(x)))";
    const result = await validate(script({ forward }), {
      ...HIGHEST,
      modes: ["strict", "compile"],
    });
    expect(verdicts(result)).toEqual(["unsupported-op", "unsupported-op"]);
    expect(result.blame).toMatchObject({
      op: "aten::special_bessel_j0",
      shapes: ["float32[16,32]"],
    });
    expect(result.missingOperators).toEqual([
      "aten::special_bessel_j0.out",
      "aten::special_bessel_j1.out",
    ]);
    const missing = Object.entries(result.graph.operators).filter(
      ([, op]) => op.support === "missing",
    );
    expect(missing.map(([name]) => name)).toEqual([
      "aten::special_bessel_j0",
      "aten::special_bessel_j1",
    ]);
  });

  test("a right answer that the host computed is a failure", async () => {
    const forward = "return self.linear(x).cpu().tanh().to(x.device) + 1";
    const result = await validate(script({ forward }), HIGHEST);
    expect(result).toMatchObject({ status: "fail", reason: "cpu-fallback" });
    expect(result.message).toContain("aten::tanh");
  });

  test("a wrong gradient is blamed on the backward pass", async () => {
    const top = `
      class Leak(torch.autograd.Function):
          @staticmethod
          def forward(context, x):
              return x * 2
          @staticmethod
          def backward(context, gradient):
              return gradient * (2.1 if on_tpu(gradient) else 2)
      class Middle(nn.Module):
          def forward(self, x):
              return Leak.apply(x)`;
    const init = "self.net = nn.Sequential(nn.Linear(32, 32), Middle(), nn.Linear(32, 32))";
    const source = script({ top, init, forward: "return self.net(x)" });
    const result = await validate(source, { ...HIGHEST, workloads: ["forward", "train"] });
    expect(verdicts(result)).toEqual(["pass", "mismatch"]);
    expect(result.blame).toMatchObject({ module: "net.1", op: "aten::mul", pass: "backward" });
  });

  test("a branch taken only while exporting is charged to the export", async () => {
    const fault = "y = y * (1.01 if torch.compiler.is_exporting() else 1)";
    const result = await validate(planted(fault), { ...HIGHEST, modes: ["strict", "export"] });
    expect(result.cells).toMatchObject([
      { status: "pass" },
      { reason: "mismatch", stage: "export" },
    ]);
    expect(result.blame).toMatchObject({ module: "blocks.1", onlyModes: ["export"] });
  });

  test("a fault that probing hides still fails, and blame says that it vanished", async () => {
    const forward = `return self.linear(x) * (2 if on_tpu(x) and "_call_impl" not in vars(self) else 1)`;
    const result = await validate(script({ forward }), HIGHEST);
    expect(result).toMatchObject({ status: "fail", blame: { kind: "vanished" } });
  });

  test("a gross error that no module shows is not called rounding", async () => {
    const forward = `
      y = self.linear(x)
      return y * (1.3 if on_tpu(x) and not tapped() else 1)`;
    const top = `
      import traceback
      def tapped():
          return any(frame.filename.endswith("taps.py") for frame in traceback.extract_stack())`;
    const { blame } = await validate(script({ top, forward }), HIGHEST);
    expect(blame).toMatchObject({ kind: "unknown", summary: expect.stringContaining("not found") });
  });

  test("each distinct failure is traced to its own operator", async () => {
    const forward = `
      if on_tpu(x):
          x = x.neg() if torch.get_float32_matmul_precision() == "high" else x.mul(1.001)
      return self.linear(x)`;
    const { cells } = await validate(script({ forward }), { precisions: ["high", "highest"] });
    expect(cells.map(({ op }) => op)).toEqual(["aten::neg", "aten::mul"]);
  });

  test("a failure that does not come back is flaky, and keeps both attempts", async () => {
    const forward = `
      marker = __file__ + ".seen"
      if on_tpu(x) and not os.path.exists(marker):
          open(marker, "w").close()
          return self.linear(x) * 2
      return self.linear(x)`;
    const [cell] = (await validate(script({ forward }), HIGHEST)).cells;
    expect(cell).toMatchObject({ status: "fail", flaky: true, confirmation: { status: "pass" } });
  });
});

test("TorchTPU's fused encoder layer ignores the precision", async () => {
  const result = await validate(ENCODER_LAYER);
  expect(verdicts(result)).toEqual(["pass", "mismatch", "mismatch"]);
  expect(result.blame).toMatchObject({
    op: "aten::_transformer_encoder_layer_fwd",
    ignoresPrecision: true,
  });
  expect(result.blame.summary).toContain("ignores the precision");
  expect(artifact(result, "reproducer/program.mlir")).toContain("dot_general");
});

test("TorchTPU's gather by a broadcast index spreads an infinity, in the reproducer too", async () => {
  const forward = `
    index = torch.arange(24, device=x.device)[None] + 4 * torch.arange(5, device=x.device)[:, None]
    masked = x.masked_fill(x > 1, -torch.inf)
    return masked.gather(-1, index[None, :, None].expand(2, -1, 12, -1)).exp()`;
  const source = script({ forward, inputs: "(torch.randn(2, 5, 12, 72),)" });
  const result = await validate(source, HIGHEST);
  expect(result).toMatchObject({ reason: "mismatch", blame: { op: "aten::gather" } });
  expect(artifact(result, "reproducer/program.mlir")).toContain("dot_general");
});
