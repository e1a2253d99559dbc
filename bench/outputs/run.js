// Whether a model's cost grows in step with the number of its outputs.
// Usage: node bench/outputs/run.js
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { check, readResults } from "../../dist/index.js";

const data = mkdtempSync(join(tmpdir(), "tpucheck-bench-"));
const OPTIONS = { modes: ["strict"], precisions: ["medium"], data, out: join(data, "report") };

async function seconds(count) {
  const model = join(data, `outputs${count}.py`);
  writeFileSync(
    model,
    `import torch
class Many(torch.nn.Module):
    def forward(self, x):
        return [x * 3 for _ in range(${count})]
def build():
    return Many(), (torch.randn(4, 8),)`,
  );
  const { run } = await check({ ...OPTIONS, models: [model] });
  const { value: result } = await readResults(run.id, { data }).next();
  if (result.status !== "pass") throw new Error(result.message);
  return result.durationMs / 1000;
}

try {
  let first;
  for (const count of [1000, 3000, 9000]) {
    const taken = await seconds(count);
    first ??= taken / count;
    const megabytes = Math.round(process.resourceUsage().maxRSS / 1000);
    const ratio = (taken / count / first).toFixed(2);
    console.log(
      `${count} outputs: ${taken.toFixed(1)} s, ${ratio} times as much each, ${megabytes} MB`,
    );
  }
} finally {
  rmSync(data, { recursive: true, force: true });
}
