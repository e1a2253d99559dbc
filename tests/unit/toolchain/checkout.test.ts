import { execFile } from "node:child_process";
import { chmodSync, cpSync, existsSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { SQLITE_PACKAGE } from "../../../src/toolchain/bootstrap/sqlite.js";
import { PACKAGE_ROOT } from "../../../src/toolchain/paths.js";
import { tempFolder, writeFiles } from "../../support/temp-folder.js";

const lockFile = (version: string) =>
  JSON.stringify({ packages: { "node_modules/a": { version } } });
const mainPrinting = (text: string) =>
  `export function main(): number { const x: number = "${text}"; console.log(x); return 0; }`;

/** A real install compiles SQLite for minutes, so this npm only notes how it was called. */
const NPM = `#!/bin/sh
echo "$1" >> npm-calls
[ -e offline ] && echo "no network" && exit 1
[ -e unbuildable ] && echo "data.cpp:36: error: planted" >&2
cp package-lock.json node_modules/.package-lock.json
`;

/** The real bootstrap and compiler, around a one-line program with a type error. */
function checkout() {
  const root = tempFolder({
    "package-lock.json": lockFile("1"),
    [`node_modules/${SQLITE_PACKAGE}/.keep`]: "",
    "reports/build.mjs": "",
    "src/cli/main.ts": mainPrinting("one"),
    "tools/npm": NPM,
  });
  for (const path of [
    "bin",
    "src/toolchain/bootstrap",
    "package.json",
    "tsconfig.json",
    ".npmrc",
  ]) {
    cpSync(join(PACKAGE_ROOT, path), join(root, path), { recursive: true });
  }
  for (const path of ["node_modules/@typescript", "node_modules/@types"]) {
    symlinkSync(join(PACKAGE_ROOT, path), join(root, path));
  }
  chmodSync(join(root, "tools/npm"), 0o755);
  const env = { ...process.env, PATH: `${root}/tools:${process.env.PATH}` };
  return {
    root,
    start: () => promisify(execFile)(process.execPath, [`${root}/bin/tpucheck.js`], { env }),
    npmCalls: () => readFileSync(join(root, "npm-calls"), "utf8").trim().split("\n"),
  };
}

test("two starts at once set up once, and later ones only what changed", async () => {
  const { root, start, npmCalls } = checkout();
  writeFiles(root, { "src/old.ts": "export {};" });
  const both = await Promise.all([start(), start()]);
  expect(both.map(({ stdout }) => stdout)).toEqual(["one\n", "one\n"]);
  expect(existsSync(join(root, "dist/old.js"))).toBe(true);

  const env = { PATH: process.env.PATH, HOME: root };
  const throughNpm = await promisify(execFile)("npm", ["start"], { cwd: root, env });
  expect(throughNpm).toMatchObject({ stdout: "one\n", stderr: "" });

  // As after a developer's own `npm install`.
  const installed = lockFile("2");
  writeFiles(root, {
    "package-lock.json": installed,
    "node_modules/.package-lock.json": installed,
  });
  writeFiles(root, { "src/cli/main.ts": mainPrinting("two") });
  rmSync(join(root, "src/old.ts"));
  expect((await start()).stdout).toBe("two\n");
  expect(existsSync(join(root, "dist/old.js"))).toBe(false);
  expect(npmCalls()).toEqual(["install"]);
});

test("an install that broke off is exit 3, and is then done from scratch", async () => {
  const { root, start, npmCalls } = checkout();
  writeFiles(root, { offline: "" });
  const failure = await start().catch((error) => error);
  expect(failure).toMatchObject({ code: 3, stdout: "" });
  expect(failure.stderr).toMatch(/no network\n$/);
  rmSync(join(root, "offline"));
  expect((await start()).stdout).toBe("one\n");
  expect(npmCalls()).toEqual(["install", "ci"]);
});

test("SQLite that npm passes over is exit 3, with the compiler's words", async () => {
  const { root, start } = checkout();
  writeFiles(root, { unbuildable: "" });
  rmSync(join(root, "node_modules", SQLITE_PACKAGE), { recursive: true });
  await expect(start()).rejects.toMatchObject({
    code: 3,
    stderr: expect.stringMatching(
      /could not install better-sqlite3.*\ndata.cpp:36: error: planted/,
    ),
  });
});
