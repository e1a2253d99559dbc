// The reference is given the device's random numbers, and must not inherit a fault in them.
import { describe, expect, test } from "vitest";
import { realChecker, verdicts } from "../support/checker.js";
import { script } from "../support/models.js";

const { validate } = realChecker();
const HIGHEST = { precisions: ["highest"] };
const FINETUNE = { ...HIGHEST, workloads: ["finetune"], steps: 2 };

describe("dropout under activation checkpointing", () => {
  const checkpointed = (options, first = "") =>
    script({
      top: "from torch.utils.checkpoint import checkpoint",
      forward: `${first}
block = lambda x: F.dropout(self.linear(x), 0.2).tanh()
return checkpoint(block, x.tanh() * self.linear.bias, ${options})`,
    });

  test.each(["use_reentrant=False", "use_reentrant=True"])(
    "fails with %s, since TorchTPU draws another mask the second time",
    async (options) => {
      const result = await validate(checkpointed(options), FINETUNE);
      expect(result).toMatchObject({ reason: "mismatch", blame: { op: "aten::bernoulli_" } });
      expect(result.message).toMatch(/^gradient:linear/);
      expect(result.blame.summary).toMatch(/torch.utils.checkpoint computes it again.*\.py:\d+/);
    },
  );

  test("passes once PyTorch is told to put the device's generator back", async () => {
    const told = "if on_tpu(x): torch.tpu._initialized = True";
    const result = await validate(checkpointed("use_reentrant=False", told), FINETUNE);
    expect(verdicts(result)).toEqual(["pass"]);
  });

  test("passes where the model asks for new numbers", async () => {
    const options = "use_reentrant=False, preserve_rng_state=False";
    expect(verdicts(await validate(checkpointed(options), FINETUNE))).toEqual(["pass"]);
  });
});

test("a backward pass that puts back only the CPU's generator needs porting", async () => {
  const top = `
    class Drop(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.state = torch.get_rng_state()
            return F.dropout(x)

        @staticmethod
        def backward(context, gradient):
            with torch.random.fork_rng([]):
                torch.set_rng_state(context.state)
                return F.dropout(gradient)`;
  const source = script({ top, forward: "return Drop.apply(self.linear(x))" });
  const [cell] = (await validate(source, FINETUNE)).cells;
  expect(cell).toMatchObject({ reason: "needs-porting", porting: { kind: "cpu-only" } });
  expect(source.split("\n")[cell.porting.line - 1]).toContain("F.dropout(gradient)");
});

test.each([
  ["the device's generator is seeded again", "torch.manual_seed(1)", "None"],
  ["a generator of its own is", "pass", "torch.Generator(x.device).manual_seed(1)"],
  ["only the CPU's is", "torch.default_generator.manual_seed(1)", "None"],
])("a forward pass that draws twice passes where %s", async (_, seeding, generator) => {
  const forward = `
    def noise():
        ${seeding}
        return torch.randn(x.shape, device=x.device, generator=${generator})
    return self.linear(x + noise()) * noise()`;
  expect(verdicts(await validate(script({ forward }), HIGHEST))).toEqual(["pass"]);
});
