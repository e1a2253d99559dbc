import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { PACKAGE_ROOT } from "../../../src/toolchain/paths.js";
import { tempFolder } from "../../support/temp-folder.js";

function lint(file: string, specifier: string) {
  const cwd = tempFolder({
    "biome.json": readFileSync(join(PACKAGE_ROOT, "biome.json"), "utf8"),
    ".gitignore": "dist/\n",
    [file]: `import { thing } from "${specifier}";\n\nexport const copy = thing;\n`,
  });
  const biome = join(PACKAGE_ROOT, "node_modules/.bin/biome");
  return spawnSync(biome, ["lint", file], { cwd, encoding: "utf8" });
}

test.each([
  ["src/protocol/a.ts", "../setup/paths.js", "noRestrictedImports"],
  ["src/store/a.ts", "../report/publish.js", "noRestrictedImports"],
  ["src/queue/redis/a.ts", "../../cli/commands/run.js", "noRestrictedImports"],
  ["src/verdict/a.ts", "node:fs", "noNodejsModules"],
])("%s may not import %s", (file, specifier, rule) => {
  const { status, stderr } = lint(file, specifier);
  expect(stderr).toContain(rule);
  expect(status).toBe(1);
});

test("a later step may import an earlier one", () => {
  expect(lint("src/report/a.ts", "../store/store.js").status).toBe(0);
});
