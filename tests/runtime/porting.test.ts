import { describe, expect, test } from "vitest";
import { realChecker } from "../support/checker.js";
import { script } from "../support/models.js";

const { validate, validateNamed, folder } = realChecker();
const MEDIUM = { precisions: ["medium"] };

/** Each entry as its kind and the source line that it names. */
function listed(source, { porting = [] }) {
  return porting.map(({ line, kind }) => `${kind}: ${source.split("\n")[line - 1].trim()}`);
}

describe("the porting list", () => {
  test("is whole in one run, for a model that does not even load", async () => {
    const source = script({
      top: `
        from apex.normalization import FusedLayerNorm
        try:
            import xformers
        except ImportError:
            pass`,
      init: `
        self.linear = nn.Linear(32, 32).cuda()
        self.norm, self.gain = FusedLayerNorm(32), torch.ones(32)`,
      forward: `
        with torch.autocast("cu" + "da"):
            y = self.norm(self.linear(x))
        y = y * self.gain
        y = y + torch.ones(32, device="cuda:0")
        if y.sum() > 1e9:
            y = y.cuda()
        return F.mish(y)[y > 0]`,
    });
    const result = await validate(source, MEDIUM);
    expect(result.reason).toBe("needs-porting");
    expect(listed(source, result)).toEqual([
      "cuda-package: from apex.normalization import FusedLayerNorm",
      "cuda: self.linear = nn.Linear(32, 32).cuda()",
      "cuda-package: self.norm, self.gain = FusedLayerNorm(32), torch.ones(32)",
      'cuda-autocast: with torch.autocast("cu" + "da"):',
      "mixed-devices: y = y * self.gain",
      'cuda: y = y + torch.ones(32, device="cuda:0")',
      "host-sync: if y.sum() > 1e9:",
      "cuda: y = y.cuda()",
      "data-dependent-shape: return F.mish(y)[y > 0]",
    ]);
    expect(result.porting[1].replacement).toBe('self.linear = nn.Linear(32, 32).to("tpu")');
    expect(result.porting[4].replacement).toContain('register_buffer("gain"');
    expect(result.missingOperators).toEqual(["aten::mish.out"]);
  });

  test("stays with a model that passes, also when its result is reused", async () => {
    const source = script({ forward: 'with torch.autocast("cuda"):\n    return self.linear(x)' });
    folder.write("silent.py", source);
    for (const reused of [false, true]) {
      const result = await validateNamed(folder.path("silent.py"), MEDIUM);
      expect(result).toMatchObject({ status: "pass", reused, weights: "unknown" });
      expect(listed(source, result)).toEqual(['cuda-autocast: with torch.autocast("cuda"):']);
    }
  });

  test("is absent for portable code", async () => {
    const forward = "return self.linear(x)[torch.arange(4, device=x.device)]";
    expect((await validate(script({ forward }), MEDIUM)).porting).toBeUndefined();
  });
});

describe("every missing operator is listed", () => {
  const detector = script({
    top: "from torchvision import ops",
    forward: `
      boxes = torch.cat([x[:, :2].abs(), x[:, :2].abs() + 3], 1)
      kept = ops.nms(boxes, x[:, 2], 0.5).tolist()
      return ops.roi_align(self.linear(x)[None, None], [boxes[kept]], 2)`,
  });

  test("where export fails", async () => {
    const result = await validate(detector, { ...MEDIUM, modes: ["export"] });
    expect(result.reason).toBe("not-exportable");
    expect(result.missingOperators).toEqual(["torchvision::nms", "torchvision::roi_align"]);
  });

  test("past a fault of TorchTPU's", async () => {
    const forward = "return F.mish(x).round().unique().median(0).values";
    const { missingOperators } = await validate(script({ forward }), MEDIUM);
    expect(missingOperators).toEqual(["aten::mish.out", "aten::median.dim_values"]);
  });

  test("in the backward pass", async () => {
    const result = await validate(detector, { ...MEDIUM, workloads: ["train"] });
    expect(result.reason).toBe("unsupported-op");
    expect(result.missingOperators).toContain("torchvision::_roi_align_backward");
  });
});

describe("a model may be named", () => {
  test("by a function in its file", async () => {
    folder.write("zoo.py", script({}).replace("def build", "def small"));
    expect((await validateNamed(`${folder.path("zoo.py")}:small`, MEDIUM)).status).toBe("pass");
    const { message } = await validateNamed(`${folder.path("zoo.py")}:large`, MEDIUM);
    expect(message).toContain("must define a function large()");
  });

  test.each(["timm:test_vit", "torchvision:squeezenet1_1", "diffusers:AutoencoderKL"])(
    "as %s",
    async (name) => {
      const result = await validateNamed(name, { ...MEDIUM, inputs: { seed: 0, batch: 1 } });
      expect(result).toMatchObject({ id: name, status: "pass", weights: "synthetic" });
    },
  );

  test("wrongly, and is then told the nearest name", async () => {
    const { reason, message } = await validateNamed("torchvision:resnet19", MEDIUM);
    expect([reason, message]).toEqual(["load", expect.stringContaining("resnet18")]);
  });
});
