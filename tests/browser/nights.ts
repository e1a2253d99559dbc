// Real runs of three small models on the real runtime, kept in one store.
import { chmodSync, rmSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { test as base, expect } from "@playwright/test";
import { ensureToolchain } from "../../src/toolchain/toolchain.js";
import { script } from "../support/models.js";
import { BIN, Project } from "../support/project.js";

const LEVEL = "torch.get_float32_matmul_precision()";

/** Fails in a module of its own package, at each of `levels`. */
const shifting = (levels) =>
  script({
    top: `from .gain import GAIN`,
    forward: `y = self.linear(x)\nreturn y * GAIN if on_tpu(x) and ${LEVEL} in ${JSON.stringify(levels)} else y`,
  });

const steady = (pause) =>
  script({ forward: `time.sleep(${pause} if on_tpu(x) else 0)\nreturn self.linear(x).tanh()` });

/** Wrong at highest, and raises at medium. While the file `hold` exists, it does not load. */
const MIXED = script({
  top: `while os.path.exists("hold"):\n    time.sleep(0.1)`,
  forward: `
    if on_tpu(x) and ${LEVEL} == "medium":
        raise ValueError("no good")
    return self.linear(x) + on_tpu(x)`,
});

export class Nights extends Project {
  /** The ids of the runs, by name. */
  readonly ids: Record<string, string> = {};
  python = "";

  get command() {
    const models = ["steady.py", "nets/shifting.py", "mixed.py"];
    const cells = ["--modes", "strict", "--precisions", "medium,highest"];
    return ["run", ...models, ...cells, "--no-probes", "--tpu-targets", "none"];
  }

  url(report: string, params = "") {
    return `${pathToFileURL(this.path(report)).href}/index.html#${params}`;
  }

  /** As a user would paste it. */
  shell(line: string) {
    return this.spawn("sh", ["-c", line], { PATH: `${this.path("bin")}:${process.env.PATH}` })
      .ended;
  }

  async night(name: string, args: string[] = [], command = this.command) {
    const { coverage, stderr } = await this.run([...command, ...args, "--out", name]);
    expect(coverage, stderr).toBeDefined();
    this.ids[name] = coverage.run.id;
  }
}

async function runNights(nights: Nights) {
  nights.python = (await ensureToolchain({ log() {} })).python;
  const own = ["--python", nights.python];
  await nights.night("first", own);
  await nights.night("reused", own);

  nights.write("hold", "");
  const stopped = nights.start([...nights.command, ...own, "--jobs", "1", "--out", "partial"]);
  await stopped.says(/\[1\/3\]/, 600_000);
  await stopped.stop("SIGINT");
  rmSync(nights.path("hold"));

  nights.write("steady.py", steady(0.3));
  nights.write("nets/shifting.py", shifting(["highest"]));
  await nights.night("last", own);

  nights.write("two.py", script({}));
  const cells = ["--modes", "strict,fuse", "--precisions", "medium,high"];
  await nights.night(
    "two",
    ["--workloads", "forward,bfloat16", "--performance", ...cells],
    ["check", "two.py"],
  );
}

export const test = base.extend<object, { nights: Nights }>({
  nights: [
    // biome-ignore lint/correctness/noEmptyPattern: Playwright reads dependencies from the pattern
    async ({}, use) => {
      const nights = new Nights({
        "steady.py": steady(0),
        "nets/__init__.py": "",
        "nets/gain.py": "GAIN = 1.5",
        "nets/shifting.py": shifting(["medium", "highest"]),
        "mixed.py": MIXED,
        "bin/tpucheck": `#!/bin/sh\nexec "${process.execPath}" "${BIN}" "$@"\n`,
      });
      chmodSync(nights.path("bin/tpucheck"), 0o755);
      try {
        await runNights(nights);
        await use(nights);
      } finally {
        await nights.remove();
      }
    },
    { scope: "worker", timeout: 1_800_000 },
  ],
});
