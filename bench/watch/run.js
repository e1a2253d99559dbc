// A second check under --watch, after an edit, against the first.
// Usage: node bench/watch/run.js [FLAGS OF CHECK]
import { spawn } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const BIN = fileURLToPath(new URL("../../bin/tpucheck.js", import.meta.url));
const folder = mkdtempSync(join(tmpdir(), "tpucheck-bench-"));

function writeModel(activation) {
  const layers = `nn.Linear(64, 96), nn.${activation}(), nn.LayerNorm(96), nn.Linear(96, 10)`;
  const source = `import torch
from torch import nn

def build():
    return nn.Sequential(${layers}), (torch.randn(8, 64),)
`;
  writeFileSync(join(folder, "model.py"), source);
}

writeModel("GELU");
const seconds = [];
let started = performance.now();
const command = [BIN, "check", "model.py", "--watch", ...process.argv.slice(2)];
const watch = spawn(process.execPath, command, {
  cwd: folder,
  stdio: ["ignore", "inherit", "pipe"],
});
for await (const line of createInterface(watch.stderr)) {
  if (!line.startsWith("Waiting for a change")) continue;
  seconds.push((performance.now() - started) / 1000);
  started = performance.now();
  if (seconds.length === 1) writeModel("SiLU");
  else watch.kill("SIGINT");
}
rmSync(folder, { recursive: true });
const [first, second] = seconds;
console.log(`The first check: ${first.toFixed(1)} s`);
console.log(`The second: ${second.toFixed(1)} s, ${(second / first).toFixed(2)} times as long`);
