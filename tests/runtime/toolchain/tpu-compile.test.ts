import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test as always, beforeAll, expect, vi } from "vitest";
import { TpuCompile } from "../../../src/protocol/performance.js";
import { ensureToolchain, type Toolchain } from "../../../src/toolchain/toolchain.js";
import { compileForTpu } from "../../../src/tpu-compiler/compile.js";
import { hasLibtpu } from "../../support/libtpu.js";
import { tempFolder } from "../../support/temp-folder.js";

const test = always.runIf(hasLibtpu);

let toolchain: Toolchain;
beforeAll(async () => {
  toolchain = await ensureToolchain({ log: console.log });
});

function compile(text: string, changes = {}) {
  return compileForTpu({
    program: join(tempFolder({ "program.mlir": text }), "program.mlir"),
    targets: ["v6e"],
    folder: tempFolder(),
    libtpu: toolchain.libtpu,
    client: toolchain.tpuClient,
    workload: "forward",
    shape: "2x32",
    dtype: "float32",
    signal: new AbortController().signal,
    timeoutMs: 300_000,
    ...changes,
  });
}

function unary(shape: string, op = "stablehlo.tanh %a : T") {
  return `func.func @main(%a: T) -> T {\n%0 = ${op}\nreturn %0 : T }`.replaceAll(
    /\bT\b/g,
    `tensor<${shape}xf32>`,
  );
}

test("a product compiles for every target, with the costs that arithmetic predicts", async () => {
  const program = unary("512x512", 'stablehlo.dot %a, %a : (T, T) -> T loc("square")');
  const results = await compile(program, { targets: ["v5e", "v6e", "v7x"] });
  expect(results.map(({ target }) => target)).toEqual(["v5e", "v6e", "v7x"]);
  for (const { status, hbmBytes, estimates } of results.map((each) => TpuCompile.parse(each))) {
    expect(status).toBe("pass");
    expect(hbmBytes).toBeGreaterThanOrEqual(2 * 4 * 512 ** 2);
    expect(estimates).toMatchObject({ argumentBytes: 4 * 512 ** 2, paddingBytes: 0 });
    expect(estimates.flops / (2 * 512 ** 3)).toBeCloseTo(1, 2);
    expect(estimates.smallSerialOps).toBe(0);
    expect(estimates.costliestFusions[0].source).toBe("square [512,512]");
    const { boundMs, peakBytesPerSecond } = estimates.roofline;
    expect(boundMs).toBeCloseTo((1000 * estimates.bytesAccessed) / peakBytesPerSecond, 9);
  }
});

test("padding agrees with the compiler's own size of an awkward argument", async () => {
  const [{ estimates }] = await compile(unary("9x130"));
  const argumentPadding = estimates.argumentBytes - 4 * 9 * 130;
  expect(argumentPadding).toBeGreaterThan(0);
  // The result has the same shape, and lives at the same time.
  expect(estimates).toMatchObject({ paddingBytes: 2 * argumentPadding, smallSerialOps: 1 });
});

test("a program too large for one chip fits a larger one", async () => {
  const [v5e, v7x] = await compile(unary("32768x131072"), { targets: ["v5e", "v7x"] });
  expect(v5e).toMatchObject({ status: "fail", reason: "too-large", hbmBytes: 32 * 2 ** 30 });
  expect(v5e.message).toContain(`available HBM (${(v5e.hbmCapacityBytes / 2 ** 30).toFixed(2)}G)`);
  expect(v7x.status).toBe("pass");
  expect(v7x.hbmBytes).toBeGreaterThanOrEqual(32 * 2 ** 30);
});

test("a program that the compiler refuses is a failure", async () => {
  const [result] = await compile(unary("8", "stablehlo.custom_call @nonesuch(%a) : (T) -> T"));
  expect(result).toMatchObject({ status: "fail", reason: "compile-error" });
  expect(result.message).toContain("nonesuch");
});

test.each([
  ["an unreadable program", "func.func @main(", {}, /cannot read the program/],
  ["an empty program", "", {}, /no main function/],
  ["a deadline", unary("8"), { timeoutMs: 1 }, /no answer in 0.001 s/],
])("%s is our error, not the model's failure", async (_, text, changes, message) => {
  const [result] = await compile(text, changes);
  expect(result.status).toBe("error");
  expect(result.message).toMatch(message);
});

test("so is a misspelt compiler flag", async ({ onTestFinished }) => {
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv("XLA_FLAGS", "--xla_misspelt=1");
  const [result] = await compile(unary("8"));
  expect(result.status).toBe("error");
  expect(result.message).toContain("xla_misspelt");
});

always.each([
  ["/nonesuch.so", /nonesuch\.so/],
  [undefined, /libtpu is not installed/],
])("so is %s for a library", async (libtpu, message) => {
  const [result] = await compile(unary("8"), { libtpu });
  expect(result).toMatchObject({ status: "error", message: expect.stringMatching(message) });
});

always("so is a compiler that is killed", async () => {
  // It waits for ever to read a pipe, so the kill needs no libtpu and cannot come too late.
  const libtpu = join(tempFolder(), "pipe");
  execFileSync("mkfifo", [libtpu]);
  const compiling = compile(unary("8"), { libtpu });
  const children = () =>
    readFileSync(`/proc/${process.pid}/task/${process.pid}/children`, "utf8").trim();
  process.kill(Number(await vi.waitUntil(children, { interval: 5, timeout: 60_000 })), "SIGKILL");
  expect(await compiling).toMatchObject([
    { status: "error", reason: "environment", message: expect.stringContaining("SIGKILL") },
  ]);
});

always("aborting rejects with the reason", async () => {
  const controller = new AbortController();
  const compiling = compile(unary("8"), { signal: controller.signal });
  controller.abort(new Error("cancelled"));
  await expect(compiling).rejects.toThrow("cancelled");
});
