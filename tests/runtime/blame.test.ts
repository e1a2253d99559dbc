import { expect, test } from "vitest";
import { realChecker, verdicts } from "../support/checker.js";
import { script } from "../support/models.js";

const { validate, artifact, folder } = realChecker();
const HIGHEST = { precisions: ["highest"] };

async function reproduce(result) {
  for (const { name } of result.artifacts.filter(({ kind }) => kind === "reproducer"))
    folder.write(`${result.key.replace(/\W/g, "")}/${name}`, artifact(result, name, "bytes"));
  return folder.run(["reproduce", `${result.key.replace(/\W/g, "")}/reproducer`]);
}

test.each([
  ["some weights", "self.after(self.pool(y))", "mismatch", "pool"],
  ["one branch", "self.after(y[:, :16] + F.avg_pool1d(y, 2))", "mismatch", ""],
  ["the loss", "self.pool(y)", "runtime-error", "pool"],
])(
  "TorchTPU's avg_pool1d is blamed for the gradient that %s lost",
  async (_, y, reason, module) => {
    const init = `
    self.before = nn.Linear(32, 32)
    self.pool = nn.AvgPool1d(2)
    self.after = nn.Linear(16, 16)`;
    const source = script({ init, forward: `y = self.before(x)\nreturn ${y}` });
    const result = await validate(source, { ...HIGHEST, workloads: ["train"] });
    expect(verdicts(result)).toEqual([reason]);
    expect(result.blame).toMatchObject({ module, op: "aten::avg_pool1d" });
    expect(result.blame.summary).toContain("none on the device");
    expect(JSON.parse(artifact(result, "reproducer/case.json")).module).toBe(module);
  },
);

test("a module that extends a cache is run alone with the cache as it found it", async () => {
  const top = `
    class Cache:
        def __init__(self):
            self.rows = None

    class Attend(nn.Module):
        def forward(self, x, cache):
            if cache.rows is None:
                cache.rows = x
                return x
            cache.rows = torch.cat([cache.rows, x])
            y = cache.rows.view(2, 16, 32).sum(0)
            return y * 1.01 if on_tpu(x) else y`;
  const forward = `
    cache = Cache()
    return self.attend(self.attend(x, cache).sin(), cache)`;
  const result = await validate(script({ top, init: "self.attend = Attend()", forward }), HIGHEST);
  expect(result.blame).toMatchObject({ module: "attend", op: "aten::mul" });
  expect(await reproduce(result)).toMatchObject({
    exitCode: 1,
    stdout: expect.stringMatching(/^Reproduced: Result is off by 1.0e-02/),
  });
});

test("a model that attends keeps the reproducer of its wrong gradient", async () => {
  const forward = `
    y = self.linear(x).unfold(-1, 8, 4).flatten(2)[:, None]
    return F.scaled_dot_product_attention(y, y, y)`;
  const source = script({ forward, inputs: "(torch.randn(2, 16, 32),)" });
  const result = await validate(source, { ...HIGHEST, workloads: ["train"] });
  expect(result.blame).toMatchObject({ op: "aten::unfold_backward", ignoresPrecision: true });
  expect(JSON.parse(artifact(result, "reproducer/case.json")).op).toMatch(/unfold_backward/);
});

test("a gradient that is only noise, as a key bias's is, draws no blame from a slight fault", async () => {
  const top = `
    class Leak(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()
        @staticmethod
        def backward(context, gradient):
            return gradient * (1.001 if on_tpu(gradient) else 1)
    class Entry(nn.Module):
        def forward(self, x):
            return Leak.apply(x)`;
  const init = "self.entry, self.query, self.key = Entry(), nn.Linear(32, 32), nn.Linear(32, 32)";
  const forward = `
    x = self.entry(x)
    return (self.query(x) @ self.key(x).mT / 6).softmax(-1) @ x`;
  const source = script({ top, init, forward, inputs: "(torch.randn(4, 48, 32),)" });
  const { blame } = await validate(source, { ...HIGHEST, workloads: ["train"] });
  expect(blame).toMatchObject({ module: "entry", pass: "backward" });
  const over = blame.layers.filter(({ error, limit }) => error > limit);
  expect(over.map(({ module }) => module)).toEqual(["entry"]);
});
