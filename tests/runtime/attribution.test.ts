// Real breakdowns, each of which must reach the right owner. The table is in tests/unit/verdict.
import { describe, expect, test } from "vitest";
import { BACKEND_LIMITS } from "../../src/verdict/backend-limits.js";
import { realChecker, verdicts } from "../support/checker.js";
import { hasLibtpu } from "../support/libtpu.js";
import { script, withStableHlo } from "../support/models.js";

const { validate, validateNamed, folder } = realChecker();
const MEDIUM = { precisions: ["medium"] };

/** Runs `code` on the device only. `once(name)` is true for the first caller of all processes. */
function onDevice(code: string) {
  return script({
    top: `
      import psutil
      def once(name=""):
          marker = __file__ + name + ".seen"
          return not os.path.exists(marker) and not open(marker, "w").close()
      def rewriter():
          siblings = psutil.Process().parent().children()
          return next(each for each in siblings if "tpucheck_rewriter" in each.cmdline())`,
    forward: `if on_tpu(x):\n${code.replaceAll(/^/gm, "    ")}\nreturn self.linear(x)`,
  });
}

describe("a fault planted in the StableHLO", () => {
  const product = (precision) => `
    %g = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0]${precision} : (T, T) -> tensor<32x32xf32>
    %y = stablehlo.dot_general %x, %g, contracting_dims = [1] x [0]${precision} : (T, tensor<32x32xf32>) -> T`;
  const sort = (order) => `
    %y = "stablehlo.sort"(%x) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.compare ${order}, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
      stablehlo.return %c : tensor<i1> }) {dimension = 1 : i64} : (T) -> T`;

  test.each([
    [
      "another function",
      "%y = stablehlo.tanh %x : T",
      "%y = stablehlo.sine %x : T",
      "x.tanh()",
      "mismatch",
    ],
    [
      "a lost precision",
      product(", precision = [HIGH, HIGH]"),
      product(""),
      "x @ (x.T @ x)",
      "mismatch",
    ],
    ["an invalid sort", sort("GT"), sort("GE"), "x.sort(descending=True).values", "compile-error"],
  ])("%s fails, and its healthy twin passes", async (_, healthy, faulty, onCpu, reason) => {
    const run = (body) => validate(withStableHlo(body, onCpu), { precisions: ["high"] });
    expect(verdicts(await run(healthy))).toEqual(["pass"]);
    expect(await run(faulty)).toMatchObject({ status: "fail", reason });
  });

  test.runIf(hasLibtpu)(
    "what both the CPU plugin and the TPU compiler reject is a failure",
    async () => {
      const result = await validate(
        withStableHlo("%y = stablehlo.custom_call @nonesuch(%x) : (T) -> T", "x"),
        MEDIUM,
      );
      expect(result).toMatchObject({ status: "fail", reason: "compile-error" });
      expect(result.message).toMatch(/The TPU compiler rejects.*nonesuch/);
    },
  );

  test("a valid program that our rewriter cannot take is our error", async () => {
    const algorithm = `, algorithm = <lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32,
      lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, allow_imprecise_accumulation = false>`;
    const result = await validate(withStableHlo(product(algorithm), "x @ (x.T @ x)"), MEDIUM);
    expect(result).toMatchObject({ status: "error", reason: "environment" });
    expect(result.message).toContain("Our rewriter broke");
  });
});

test("TorchTPU's own invalid sort is reported, and not mended", async () => {
  const result = await validate(
    script({ forward: "return (x > 0).long().flatten().unique_consecutive()" }),
    MEDIUM,
  );
  expect(result).toMatchObject({
    reason: "compile-error",
    blame: { op: "aten::unique_consecutive" },
  });
  expect(result.message).toContain("invalid program");
});

describe("the CPU plugin", () => {
  const REACHES = {
    "lu-decomposition": "torch.linalg.lu_factor(x[:, :16])[0].cpu()",
  };

  test.each(Object.keys(BACKEND_LIMITS))("blocks a model at %s, by name", async (name) => {
    const result = await validate(onDevice(REACHES[name]), MEDIUM);
    expect(result).toMatchObject({ status: "skip", reason: "backend-limit" });
    expect(result.message).toContain(name);
  });

  test("one blocked cell keeps a model from passing", async () => {
    const code = `if torch.get_float32_matmul_precision() == "high":\n    x = x + 0 * torch.linalg.lu_factor(x[:, :16])[0].sum()`;
    const result = await validate(onDevice(code), {
      modes: ["strict", "compile"],
      precisions: ["medium", "high"],
    });
    expect(verdicts(result)).toEqual(["pass", "backend-limit", "pass", "backend-limit"]);
    expect(result).toMatchObject({ status: "skip", reason: "backend-limit" });
  });

  test.each([
    ["compile", "F.avg_pool2d(x.new_ones(64, 64, 7, 7) * x.sum(), 4096, ceil_mode=True)"],
    ["run", "F.conv2d(x.new_ones(1, 8, 2000, 2000), x.new_ones(8, 1, 501, 501), groups=8)"],
  ])("is slow to %s a program, which proves nothing", async (_, slow) => {
    const result = await validate(onDevice(`${slow}.sum().item()`), {
      ...MEDIUM,
      timeoutSeconds: 8,
    });
    expect(result).toMatchObject({ status: "error", reason: "inconclusive" });
    expect(result.message).toContain("--timeout");
  });

  test("crashes, which proves nothing", async () => {
    const code = `import ctypes
table = ctypes.CDLL(os.environ["TPUCHECK_CPU_PLUGIN"]).GetPjrtApi
table.restype = ctypes.POINTER(ctypes.c_void_p)
error_message = table()[6]
ctypes.CFUNCTYPE(None, ctypes.c_void_p)(error_message)(None)`;
    const result = await validate(onDevice(code), MEDIUM);
    expect(result).toMatchObject({ status: "error", reason: "inconclusive" });
    expect(result.message).toContain("crashed in its own code");
  });
});

describe("trouble of ours, or of the machine's", () => {
  const ENVIRONMENT = { status: "error", reason: "environment", reused: false };
  const fromOutside = (signal) => `subprocess.run(["sh", "-c", f"kill -${signal} {os.getpid()}"])`;

  test.each([
    ["the rewriter is killed", "rewriter().kill()\n(x * 3).cpu()"],
    ["the device runner is killed", fromOutside("KILL")],
    ["it is sent a signal that looks like a crash", fromOutside("SEGV")],
    ["the host has no memory left", "bytearray(1 << 46)"],
    ["the audit breaks", "assert not torch._C._len_torch_dispatch_stack()"],
    ["the fork server is killed", "psutil.Process().parent().kill()\ntime.sleep(60)"],
  ])("%s: an error, which is not kept", async (title, code) => {
    const name = `${title.replaceAll(" ", "-")}.py`;
    folder.write(name, onDevice(code));
    for (let run = 0; run < (code.includes("parent") ? 1 : 2); run++) {
      expect(await validateNamed(folder.path(name), MEDIUM)).toMatchObject(ENVIRONMENT);
    }
  });

  test("the host runner is killed: an error", async () => {
    const source = script({ forward: `${fromOutside("TERM")}\nreturn self.linear(x)` });
    expect(await validate(source, MEDIUM)).toMatchObject(ENVIRONMENT);
  });

  test("a kill that does not recur costs nothing", async () => {
    expect(verdicts(await validate(onDevice("if once():\n    rewriter().kill()"), MEDIUM))).toEqual(
      ["pass"],
    );
  });

  test("time in the rewriter does not count against --timeout", async () => {
    const code = `if once():
    rewriter().suspend()
    subprocess.Popen(["sh", "-c", f"sleep 8; kill -CONT {rewriter().pid}"])`;
    const [cell] = (await validate(onDevice(code), { ...MEDIUM, timeoutSeconds: 6 })).cells;
    expect(cell.status).toBe("pass");
    expect(cell.durationMs).toBeGreaterThan(6000);
  });

  test("a failure that came before the trouble is kept", async () => {
    const code = `if torch.get_float32_matmul_precision() == "high":
    psutil.Process().parent().kill()
    time.sleep(60)
x = x * 2`;
    const result = await validate(onDevice(code), { precisions: ["medium", "high"] });
    expect(verdicts(result)).toEqual(["mismatch", "environment"]);
  });
});
