import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { casesOf, WORKLOADS, workloadId, workloadLabel } from "../../../src/protocol/workloads.js";
import { PACKAGE_ROOT } from "../../../src/toolchain/paths.js";

const CASES = casesOf({ workloads: WORKLOADS });

test("a workload in a dtype has one id, under either of its names", () => {
  const cases = casesOf({
    workloads: ["forward", "train", "bfloat16"],
    dtypes: ["float32", "bfloat16"],
  });
  expect(cases.map(workloadId).map((id) => [id, workloadLabel(id)])).toEqual([
    ["forward", "forward float32"],
    ["bfloat16", "forward bfloat16"],
    ["train", "train float32"],
    ["train:bfloat16", "train bfloat16"],
  ]);
});

test("each row of the table has its Python file", () => {
  const folder = join(PACKAGE_ROOT, "runners/tpucheck_runner/workloads");
  expect(CASES.filter(({ program }) => !existsSync(join(folder, `${program}.py`)))).toEqual([]);
});

test("nothing but the table knows a workload or a variant by name", () => {
  const names = [...WORKLOADS, ...CASES.map(({ variant }) => variant)].join("|");
  const naming = new RegExp(`(workload|variant)s?\\b[^\\n"]{0,20}"(${names})"`);
  const files = ["src", "reports", "runners"].flatMap((root) =>
    readdirSync(join(PACKAGE_ROOT, root), { recursive: true }).map((name) => join(root, name)),
  );
  const knowing = files
    .filter((file) => /\.(tsx?|py)$/.test(file))
    .filter((file) => naming.test(readFileSync(join(PACKAGE_ROOT, file), "utf8")));
  expect(knowing).toEqual([]);
  expect('cell.workload === "train"').toMatch(naming);
});
