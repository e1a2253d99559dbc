// Does `diff` stay quiet over identical real runs, and catch a doubled step?
// Usage: node bench/regressions/run.js [PAIRS]
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { loadavg, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const PAIRS = Number(process.argv[2] ?? 20);
const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const folder = mkdtempSync(join(tmpdir(), "tpucheck-bench-"));

function tpucheck(args, env = {}) {
  const { status, stdout, stderr } = spawnSync(
    process.execPath,
    [here("../../bin/tpucheck.js"), ...args],
    {
      cwd: folder,
      env: { ...process.env, ...env },
      encoding: "utf8",
    },
  );
  if (status !== 0)
    throw new Error(`tpucheck ${args.join(" ")} ended with ${status}:\n${stderr}${stdout}`);
  return stdout;
}

function measure(number, env) {
  const cell = ["--modes", "strict", "--precisions", "medium"];
  tpucheck(
    ["check", here("model.py"), ...cell, "--performance", "--rerun", "--out", `${number}`],
    env,
  );
}

function compareWithLast(number) {
  const diff = tpucheck(["diff", `./${number - 1}`, `./${number}`, "--json"]);
  const { changes } = JSON.parse(diff).performance;
  const told = changes.map(
    ({ metric, verdict, before, after }) =>
      `${metric} ${verdict} (${(after / before).toFixed(2)}x)`,
  );
  console.log(
    `pair ${number}, load average ${loadavg()[0].toFixed(1)}: ${told.join(", ") || "unchanged"}`,
  );
  return changes;
}

try {
  measure(0);
  let alarms = 0;
  for (let number = 1; number <= PAIRS; number += 1) {
    measure(number);
    if (compareWithLast(number).some(({ verdict }) => verdict === "regressed")) alarms += 1;
  }
  measure(PAIRS + 1, { DEVICE_REPEATS: "2" });
  const step = compareWithLast(PAIRS + 1).find(({ metric }) => metric === "steady step");
  console.log(
    `False alarms: ${alarms} in ${PAIRS} pairs. The doubled step: ${step?.verdict ?? "unchanged"}.`,
  );
} finally {
  rmSync(folder, { recursive: true, force: true });
}
