import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { SQLITE_PACKAGE } from "../../../src/toolchain/bootstrap/sqlite.js";
import { contentHash } from "../../../src/toolchain/content-hash.js";
import { PACKAGE_ROOT } from "../../../src/toolchain/paths.js";
import { tempFolder } from "../../support/temp-folder.js";

const MODEL = `
import torch

def build():
    return torch.nn.Linear(16, 16), (torch.randn(8, 16),)
`;

const CONSUMER = `
import * as tpucheck from "tpucheck";

export const names: string[] = Object.keys(tpucheck);
// @ts-expect-error Without the package's types this would pass as \`any\`.
tpucheck.nonesuch;
`;

/** `npm install` would compile SQLite again, so the declared dependencies are linked in instead. */
function installTarball(project: string) {
  const pack = ["pack", "--ignore-scripts", "--pack-destination", project];
  const tarball = `${execFileSync("npm", pack, { cwd: PACKAGE_ROOT })}`.trim();
  const installed = join(project, "node_modules/tpucheck");
  mkdirSync(installed, { recursive: true });
  execFileSync("tar", ["-xf", join(project, tarball), "--strip-components=1", "-C", installed]);
  const { dependencies } = JSON.parse(readFileSync(join(installed, "package.json"), "utf8"));
  for (const name of [...Object.keys(dependencies), SQLITE_PACKAGE]) {
    const link = join(project, "node_modules", name);
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(join(PACKAGE_ROOT, "node_modules", name), link);
  }
  return installed;
}

test("the packed package validates a model, has a typed API, and leaves its folder alone", async () => {
  const cwd = tempFolder({ "model.py": MODEL, "consumer.mts": CONSUMER });
  const installed = installTarball(cwd);
  const before = await contentHash([installed]);
  const node = (...args: string[]) => `${execFileSync(process.execPath, args, { cwd })}`;

  const flags = ["--modes", "strict", "--precisions", "high", "--data", "data", "--out", "out"];
  node(join(installed, "bin/tpucheck.js"), "check", "model.py", ...flags);
  const { models } = JSON.parse(readFileSync(join(cwd, "out/coverage/coverage.json"), "utf8"));
  expect(models).toMatchObject([{ id: "model.py", status: "pass" }]);
  expect(existsSync(join(cwd, "out/coverage/index.html"))).toBe(true);
  expect(await contentHash([installed])).toBe(before);

  const tsc = join(PACKAGE_ROOT, "node_modules/@typescript/native/bin/tsc");
  node(tsc, "--strict", "--skipLibCheck", "--module", "nodenext", "consumer.mts");
  const exported = node("-e", 'import("./consumer.mjs").then(({ names }) => console.log(names))');
  expect(exported).toContain("check");
});
