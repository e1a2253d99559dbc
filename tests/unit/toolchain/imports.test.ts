import { spawnSync } from "node:child_process";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { PACKAGE_ROOT } from "../../../src/toolchain/paths.js";
import { tempFolder } from "../../support/temp-folder.js";

function cruise(file: string, specifier: string, imported = "export type Thing = 1;") {
  const files = { [file]: `import type { Thing } from "${specifier}";\nexport type Copy = Thing;` };
  if (specifier.startsWith("."))
    files[join(dirname(file), specifier).replace(/js$/, "ts")] = imported;
  const args = ["src", "--config", join(PACKAGE_ROOT, ".dependency-cruiser.cjs")];
  const depcruise = join(PACKAGE_ROOT, "node_modules/.bin/depcruise");
  return spawnSync(depcruise, args, { cwd: tempFolder(files), encoding: "utf8" });
}

test.each([
  ["src/store/a.ts", "../publish/b.js", "one-way"],
  ["src/queue/redis/a.ts", "../../cli/commands/run.js", "one-way"],
  ["src/checks/probe/a.ts", "../model/b.js", "checks-apart"],
  ["src/verdict/a.ts", "node:fs", "no-io"],
])("%s may not import %s", (file, specifier, rule) => {
  const { status, stdout } = cruise(file, specifier);
  expect(stdout).toContain(rule);
  expect(status).toBe(1);
});

test("a cycle within one folder is refused, even if only types go round", () => {
  const back = 'import type { Copy } from "./a.js";\nexport type Thing = Copy[];';
  expect(cruise("src/store/a.ts", "./b.js", back).stdout).toContain("no-cycle");
});

test("a later step may import an earlier one", () => {
  expect(cruise("src/publish/a.ts", "../store/b.js").status).toBe(0);
});
