import { describe, expect, test } from "vitest";
import { realChecker, verdicts } from "../support/checker.js";
import { script } from "../support/models.js";

const { validate, twins, artifact } = realChecker();
const FINETUNE = { workloads: ["finetune"], precisions: ["highest"] };
const DTYPES = ["float32", "bfloat16", "autocast"];

const dropping = (forward) => ({
  init: "self.linear, self.head = nn.Linear(32, 64), nn.Linear(64, 8)",
  forward: `h = self.linear(x).tanh()\n${forward}`,
});

describe("dropout", () => {
  test("gets the same draws on both sides, and a lost scale fails in every dtype", async () => {
    const parts = dropping(`h = F.dropout(h, 0.2, self.training)
return self.head(bad(h, h * 0.8) if self.training else h)`);
    const settings = { ...FINETUNE, dtypes: DTYPES };
    const workloads = ["finetune", "forward"];
    const { healthy, faulty } = await twins(parts, { ...settings, workloads }, settings);
    expect(healthy.cells.map(({ dtype }) => dtype)).toEqual(DTYPES);
    expect(verdicts(faulty)).toEqual([...Array(3).fill("mismatch"), ...Array(3).fill("pass")]);
  });

  test("a fault in a traced mode stands only where the eager run, which drew, has it too", async () => {
    const faultyWhen = (condition) =>
      script(
        dropping(
          `return self.head(F.dropout(h, 0.2, self.training) * (1 + on_tpu(x) * ${condition}))`,
        ),
      );
    const settings = { ...FINETUNE, modes: ["export"], steps: 1 };
    expect((await validate(faultyWhen("1"), settings)).reason).toBe("mismatch");
    const traced = faultyWhen("torch.compiler.is_exporting()");
    expect((await validate(traced, settings)).reason).toBe("unstable-reference");
  });

  test("a wrong rate fails, though its scale is right", async () => {
    const parts = dropping(`wrong = on_tpu(x) and self.training
return self.head(F.dropout(h, 0.27) * (0.73 / 0.8) if wrong else F.dropout(h, 0.2, self.training))`);
    const { message } = await validate(script(parts), FINETUNE);
    expect(message).toBe("draws:aten::bernoulli_: its numbers do not follow their distribution.");
  });

  test("within attention is shared too, in the traced modes as well", async () => {
    const attending = script({
      forward: `q = self.linear(x).view(1, 2, 8, 32)
return F.scaled_dot_product_attention(q, x.view_as(q), q, dropout_p=0.2, is_causal=True)`,
    });
    const modes = ["strict", "fuse", "compile", "export"];
    const result = await validate(attending, { ...FINETUNE, modes, steps: 2 });
    expect(verdicts(result)).toEqual(Array(4).fill("pass"));
  });
});

test("TorchTPU's attention kernel fails in bfloat16, and is blamed though it draws", async () => {
  // Its forward pass rounds the scale to bfloat16, and its backward pass does not.
  const attending = script({
    parameters: "q, k, v",
    inputs: "tuple(torch.randn(2, 4, 32, 32) * 3 for _ in range(3))",
    forward: "return F.scaled_dot_product_attention(q, k, self.linear(v), dropout_p=0.1)",
  });
  const result = await validate(attending, { ...FINETUNE, dtypes: DTYPES.slice(0, 2), steps: 1 });
  expect(verdicts(result)).toEqual(["pass", "mismatch"]);
  expect(result.blame.workaround).toContain("SDPBackend.MATH");
});

describe("the optimiser", () => {
  const own = (change) => `${script({ inputs: "(torch.randn(16, 32),), torch.arange(16)" })}
def loss(output, classes):
    return F.cross_entropy(output, classes)

def optimizer(module):
    settings = {"lr": 1e-2, **(${change} if on_tpu(module.linear.weight) else {})}
    return torch.optim.AdamW(module.parameters(), **settings)
`;

  test("and the loss may be the user's own, and every step is judged", async () => {
    const { cells } = await validate(own("{}"), { ...FINETUNE, steps: 4 });
    expect(cells[0].status).toBe("pass");
    const names = cells[0].outputs.map(({ name }) => name);
    expect(names.filter((name) => /loss|bias/.test(name))).toEqual([
      ...["", "step2:", "step3:", "step4:"].flatMap((step) => [
        `${step}loss`,
        `${step}gradient:linear.bias`,
      ]),
      "step4:updated:linear.bias",
    ]);
  });

  test.each(['{"weight_decay": 0}', '{"betas": (0.9, 0.99)}', '{"eps": 1e-6}'])(
    "fails where the device steps with %s, even at medium",
    async (change) => {
      const result = await validate(own(change), { ...FINETUNE, precisions: ["medium"] });
      expect(result.reason).toBe("mismatch");
      expect(result.blame.summary).toMatch(/^The optimiser's step is wrong: step3:updated:linear/);
    },
  );

  test("a gradient that is zero but for rounding does not fail a healthy model", async () => {
    const forward = "return (self.linear(x) @ x.T).softmax(0)";
    const result = await validate(script({ forward }), { workloads: ["finetune"] });
    expect(verdicts(result)).toEqual(["pass", "pass", "pass"]);
  });
});

test("TorchTPU's batch norm fails on its running statistics, cut down to the operator", async () => {
  const init = "self.linear, self.norm = nn.Linear(32, 32), nn.BatchNorm1d(32)";
  const source = script({ init, forward: "return self.norm(self.linear(x + 2))" });
  const result = await validate(source, { ...FINETUNE, workloads: ["finetune", "train"] });
  expect(verdicts(result)).toEqual(["mismatch", "pass"]);
  expect(result.message).toMatch(/^buffer:norm.running_(mean|var)/);
  expect(result.blame).toMatchObject({ module: "norm", op: expect.stringMatching(/batch_norm/) });
  expect(JSON.parse(artifact(result, "reproducer/case.json")).op).toMatch(/batch_norm/);
});

test("TorchTPU's layer norm fails under autocast, where a linear layer feeds it", async () => {
  const init = "self.linear, self.norm = nn.Linear(32, 32), nn.LayerNorm(32)";
  const source = script({ init, forward: "return self.norm(self.linear(x))" });
  const result = await validate(source, { dtypes: DTYPES, precisions: ["medium"] });
  expect(result.cells.map(({ status }) => status)).toEqual(["pass", "pass", "fail"]);
  expect(result.blame.op).toMatch(/layer_norm/);
});

test("each dtype has its own yardstick, and the bfloat16 workload is forward in bfloat16", async () => {
  const parts = { forward: "y = self.linear(x)\nreturn bad(y, y * 1.001)" };
  const settings = {
    workloads: ["forward", "bfloat16", "train"],
    dtypes: DTYPES,
    precisions: ["highest"],
  };
  const { healthy, faulty } = await twins(parts, { ...settings, workloads: ["train"] }, settings);
  expect(healthy.cells.map(({ workload, dtype }) => `${workload} ${dtype}`)).toEqual(
    ["forward", "train"].flatMap((workload) => DTYPES.map((dtype) => `${workload} ${dtype}`)),
  );
  expect(healthy.cells.map(({ error }) => error > 1e-4)).toEqual([
    false,
    true,
    true,
    false,
    true,
    true,
  ]);
  expect(verdicts(faulty)).toEqual(["mismatch", "pass", "pass"]);
});

describe("in bfloat16 and under autocast", () => {
  const NARROW = { dtypes: DTYPES.slice(1), precisions: ["medium"] };

  test("a near tie may tip, and a choice that is none may not", async () => {
    const forward = "y = self.linear(x)\nreturn bad(y, y + 0.25) > 0.5, y.argmax(-1)";
    const parts = { forward, inputs: "(torch.randn(256, 32),)" };
    const { faulty } = await twins(parts, NARROW, NARROW);
    expect(verdicts(faulty)).toEqual(["mismatch", "mismatch"]);
  });

  test("a mask's fill does not make every choice a near tie", async () => {
    const forward = `y = self.linear(x)
return (bad(y, y.roll(1, -1)) - 1e9 * (torch.arange(32, device=x.device) > 7)).argmax(-1)`;
    expect(verdicts((await twins({ forward }, NARROW, NARROW)).faulty)).toEqual([
      "mismatch",
      "mismatch",
    ]);
  });

  test("train checks the gradient of an input", async () => {
    const forward = "return self.linear(bad(x, x.detach() + 3 * (x - x.detach())))";
    const settings = { ...NARROW, workloads: ["train"] };
    const { faulty } = await twins({ forward }, settings, settings);
    for (const { decidedBy } of faulty.cells) expect(decidedBy.output).toBe("gradient:argument:x");
  });

  test("products that only accelerators narrow pass", async () => {
    const init = "self.linear, self.cell = nn.Linear(32, 32), nn.GRUCell(32, 32)";
    const forward = `w = self.linear.weight
return torch.mv(w, x[0]), torch.dot(x[0], torch.mv(w, x[0] @ w)), torch.addr(w, x[0], x[1]), torch.einsum("ij,ij->ij", x, x), self.cell(x)`;
    const settings = { ...NARROW, workloads: ["forward", "train"] };
    expect(verdicts(await validate(script({ init, forward }), settings))).toEqual(
      Array(4).fill("pass"),
    );
  });

  test("a NaN that TorchTPU's zero from exponential_ causes is no fault of the model's", async () => {
    const forward = "return F.gumbel_softmax(self.linear(x))";
    const result = await validate(script({ forward }), NARROW);
    expect(result.cells[0]).toMatchObject({ status: "fail", decidedBy: { measure: "non-finite" } });
  });
});

test("a tipped route may change a later one, and a wrong route still fails", async () => {
  // The device's scores round in another way, as a real TPU's would.
  const parts = {
    init: `self.routers = nn.ModuleList(nn.Linear(32, 8, bias=False) for _ in range(3))
self.experts = nn.Parameter(torch.randn(3, 8, 32, 32) / 6)`,
    forward: `
      for router, experts in zip(self.routers, self.experts):
          scale = 0.77 if on_tpu(x) else 1
          scores = F.linear(x * scale, router.weight * scale) / scale**2
          chosen = bad(scores, scores + 0.2 * (torch.arange(8, device=x.device) == 0)).argmax(-1)
          x = x + torch.einsum("tc,tcd->td", x, experts[chosen]).tanh()
      return x`,
    inputs: "(torch.randn(256, 32),)",
  };
  const settings = { dtypes: DTYPES, precisions: ["medium"] };
  const { faulty } = await twins(parts, settings, settings);
  expect(verdicts(faulty)).toEqual(Array(3).fill("mismatch"));
});
