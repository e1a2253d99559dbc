// Reads from libtpu itself how a TPU multiplies: the passes, and the shapes that take none.
// Usage, after any `npm start`: node bench/arithmetic/run.js
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { TPU_TARGETS } from "../../dist/protocol/vocabulary.js";
import { ensureToolchain } from "../../dist/toolchain/toolchain.js";
import { compileForTpu } from "../../dist/tpu-compiler/compile.js";

const { libtpu, tpuClient: client } = await ensureToolchain({ log: console.error });

/** The machine code of one batched product, as the lines of each of its fusions. */
async function machineCode(target, [batch, rows, depth, columns], precision) {
  const folder = mkdtempSync(join(tmpdir(), "tpucheck-bench-"));
  const [a, b, y] = [
    [rows, depth],
    [depth, columns],
    [rows, columns],
  ].map((sizes) => `tensor<${[batch, ...sizes, "f32"].join("x")}>`);
  const program = join(folder, "program.mlir");
  writeFileSync(
    program,
    `func.func @main(%a: ${a}, %b: ${b}) -> ${y} {
      %y = stablehlo.dot_general %a, %b, batching_dims = [0] x [0], contracting_dims = [2] x [1],
        precision = [${precision}, ${precision}] : (${a}, ${b}) -> ${y}
      return %y : ${y} }`,
  );
  process.env.LIBTPU_INIT_ARGS = `--xla_jf_dump_to=${folder} --xla_jf_dump_llo_text=true`;
  const { signal } = new AbortController();
  const [result] = await compileForTpu({
    program,
    targets: [target],
    libtpu,
    folder,
    client,
    signal,
    timeoutMs: 600_000,
  });
  if (result.status !== "pass") throw new Error(result.message);
  const dumps = readdirSync(folder).filter((name) => name.endsWith("-post-DCE-2.txt"));
  const text = dumps.map((name) => readFileSync(join(folder, name), "utf8")).join("\n");
  rmSync(folder, { recursive: true });
  return text.split("\n");
}

/** Follows each register from its load to the matrix unit, which rounds whatever it is given. */
function passesIn(lines) {
  const registers = new Map();
  const weights = new Map();
  const passes = [];
  for (const line of lines) {
    const [, name, op = ""] = /(%\w+) = (\S+)/.exec(line) ?? [];
    const [x, y] = (line.split(" = ")[1]?.match(/%v\w+/g) ?? []).map((each) => registers.get(each));
    const unit = /mxu\d/.exec(op)?.[0];
    if (op === "vld") registers.set(name, "x");
    else if (op.startsWith("vand") && line.includes("4294901760")) registers.set(name, `T(${x})`);
    else if (op.startsWith("vsub")) registers.set(name, `${x} - ${y}`);
    else if (op.startsWith("vpack")) registers.set(name, x);
    else if (op.startsWith("vmatpush")) weights.set(unit, x);
    else if (op.startsWith("vmatmul"))
      passes.push(`${part(x, "a")}·${part(weights.get(unit), "b")}`);
    else if (op.startsWith("vweird"))
      passes.splice(0, passes.length - 1, `finite(${passes.slice(0, -1).join(" + ")})`);
  }
  return passes.join(" + ");
}

function part(expression, letter) {
  const names = {
    x: "R(x)",
    "T(x)": "x1",
    "x - T(x)": "R(rx)",
    "T(x - T(x))": "x2",
    "T(x - T(x) - T(x - T(x)))": "x3",
  };
  return (names[expression] ?? `[${expression}]`).replaceAll("x", letter);
}

for (const target of TPU_TARGETS) {
  console.log(target);
  for (const precision of ["DEFAULT", "HIGH", "HIGHEST"]) {
    console.log(
      `  ${precision.padEnd(8)} ${passesIn(await machineCode(target, [1, 8, 128, 128], precision))}`,
    );
  }
  for (const sizes of [
    [1, 1, 128, 128],
    [12, 32, 64, 1],
    [1, 1, 128, 1],
    [1, 128, 1, 128],
    [1, 2, 2, 2],
  ]) {
    const lines = await machineCode(target, sizes, "DEFAULT");
    const rounded = lines.some((line) => /vmatmul|vpack\S*bf16/.test(line));
    console.log(
      `  batch, rows, depth, columns ${sizes.join(", ")}: ${rounded ? "in passes" : "in float32"}`,
    );
  }
}
