// TorchTPU's attention kernel, a model's own kernels, and bounded shapes.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { PACKAGE_ROOT } from "../../src/toolchain/paths.js";
import { realChecker, verdicts } from "../support/checker.js";
import { hasLibtpu } from "../support/libtpu.js";
import { script } from "../support/models.js";

const { validate } = realChecker();
const MEDIUM = { precisions: ["medium"] };
const HIGHEST = { precisions: ["highest"] };

function example(name, from = "", to = "") {
  const source = readFileSync(join(PACKAGE_ROOT, "docs/examples", name), "utf8");
  expect(source).toContain(from);
  return source.replace(from, to);
}

describe("attention", () => {
  const withMask = (rows) =>
    script({
      parameters: "x, kept",
      forward: `
        x = self.linear(x)
        return F.scaled_dot_product_attention(x, x, x, kept.expand(2, 1, ${rows}, 128).contiguous())`,
      inputs:
        "(torch.randn(2, 2, 128, 32), (torch.arange(128) < torch.tensor([[128], [90]]))[:, None, None])",
    });

  test("a key-padding mask fails in the kernel, with a workaround, and passes with math", async () => {
    const result = await validate(withMask(1), MEDIUM);
    expect(result).toMatchObject({
      status: "fail",
      reason: "mismatch",
      blame: { op: "aten::scaled_dot_product_attention" },
    });
    expect(result.blame.workaround).toContain("SDPBackend.MATH");
    expect(verdicts(await validate(withMask(1), { ...MEDIUM, attention: "math" }))).toEqual([
      "pass",
    ]);
  });

  test("the same mask in full passes at every level, and so do its gradients", async () => {
    const result = await validate(withMask(128), { workloads: ["train"] });
    expect(verdicts(result)).toEqual(["pass", "pass", "pass"]);
    const [medium, high] = result.cells.map(({ error }) => error);
    expect(medium).toBeGreaterThan(30 * high);
  });
});

describe("a model's own kernel", () => {
  const EXAMPLES = ["pallas_matmul.py", "helion_matmul.py"];

  test.each(EXAMPLES)("%s passes", async (name) => {
    const settings = { ...HIGHEST, modes: ["strict", "compile", "export"] };
    expect(verdicts(await validate(example(name), settings))).toEqual(["pass", "pass", "pass"]);
  });

  test.runIf(hasLibtpu).each(EXAMPLES)("%s compiles for a TPU", async (name) => {
    const { tpuCompile } = await validate(example(name), { ...MEDIUM, tpuTargets: ["v6e"] });
    expect(tpuCompile.filter(({ kernel }) => kernel)).toMatchObject([{ status: "pass" }]);
  });

  test.each([
    ["a wrong index map", "pallas_matmul.py", "k: (k, j)", "k: (k, i)"],
    ["an accumulator that is never cleared", "pallas_matmul.py", "(2) == 0", "(2) < 0"],
    ["a wrong index map", "helion_matmul.py", "right[k, j]", "right[k, i]"],
    [
      "an accumulator that is never cleared",
      "helion_matmul.py",
      "hl.zeros([i, j], dtype=torch.float32)",
      "result[i, j]",
    ],
  ])("%s fails %s", async (_, name, from, to) => {
    expect(verdicts(await validate(example(name, from, to), MEDIUM))).toEqual(["mismatch"]);
  });

  test("one that asks for no precision is told where it stops", async () => {
    const coarse = example("pallas_matmul.py", ", precision=jax.lax.Precision.HIGHEST");
    const result = await validate(coarse, { precisions: ["medium", "high"] });
    expect(verdicts(result)).toEqual(["pass", "needs-porting"]);
    expect(result.message).toContain("stops at medium");
  });

  test("misaligned blocks are the model's to mend", async () => {
    const result = await validate(example("pallas_matmul.py", "BLOCK = 128", "BLOCK = 64"), MEDIUM);
    expect(result).toMatchObject({ reason: "needs-porting", porting: [{ kind: "kernel" }] });
    expect(result.message).toContain("misaligned");
  });

  const pallas = (body, options, onCpu) =>
    script({
      top: `
        import jax, jax.numpy as jnp
        from jax.experimental import pallas as pl
        from jax.experimental.pallas import tpu as pltpu
        def body(x, o, *scratch):
            ${body}
        def call(x, **more):
            return pl.pallas_call(body, out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype), ${options}**more)(x)
        @torch.tpu.pallas.jax_op("test::kernel")
        def kernel(x: jax.Array) -> jax.Array:
            return call(x)`,
      forward: `return kernel(x) if on_tpu(x) else ${onCpu}`,
      inputs: "(torch.randn(8, 128),)",
    });

  test("its interpreter can give the reference", async () => {
    const interpreted = "torch.from_dlpack(call(x.float().numpy(), interpret=True))";
    const result = await validate(
      pallas("o[...] = jnp.tanh(x[...]) * 3", "", interpreted),
      HIGHEST,
    );
    expect(verdicts(result)).toEqual(["pass"]);
  });

  test.runIf(hasLibtpu)("one that overflows VMEM is refused for the target", async () => {
    const body = "scratch[0][:8, :128] = x[...]; o[...] = scratch[0][:8, :128] * 2";
    const options = "scratch_shapes=[pltpu.VMEM((8192, 8192), jnp.float32)], ";
    const result = await validate(pallas(body, options, "x * 2"), {
      ...MEDIUM,
      tpuTargets: ["v6e"],
    });
    expect(verdicts(result)).toEqual(["pass"]);
    expect(result.tpuCompile.filter(({ kernel }) => kernel)).toMatchObject([
      { status: "fail", message: expect.stringContaining("overflow the chip's fast memory") },
    ]);
  });

  test("an operation that the translator lacks blocks the cell by name", async () => {
    const body = "pltpu.prng_seed(1); o[...] = x[...]";
    const result = await validate(pallas(body, "", "x + 0"), MEDIUM);
    expect(result).toMatchObject({ status: "skip", reason: "backend-limit" });
    expect(result.message).toContain("tpu.prng_set_seed");
  });
});

describe("bounded", () => {
  const BOUNDED = { ...HIGHEST, workloads: ["bounded"], modes: ["compile"] };

  test("an MLP passes at three sizes with one program", async () => {
    const forward = "return self.linear(self.linear(x).relu())";
    const [cell] = (await validate(script({ forward }), BOUNDED)).cells;
    expect(cell).toMatchObject({ status: "pass", proof: { graphs: 1, recompilations: 0 } });
    const sizes = cell.outputs.map(({ name }) => /batch(\d)/.exec(name)[1]);
    expect([...new Set(sizes)].sort()).toEqual(["2", "5", "8"]);
  });

  test("a fault at the bound alone is found", async () => {
    const forward = `
      y = self.linear(x)
      return y + (torch.ones_like(y).sum(0) == 8) if on_tpu(x) else y`;
    const [cell] = (await validate(script({ forward }), BOUNDED)).cells;
    expect(cell.reason).toBe("mismatch");
    expect(cell.decidedBy.output).toContain("batch8");
  });

  test("TorchTPU fails on a layer norm", async () => {
    const result = await validate(script({ forward: "return F.layer_norm(x, (32,))" }), BOUNDED);
    expect(result).toMatchObject({ status: "fail", reason: "compile-error" });
  });
});
