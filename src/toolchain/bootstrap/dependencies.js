import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { PACKAGE_ROOT, readIfPresent, SetupError, STATE_DIR } from "./base.js";
import { runStep } from "./command.js";
import { withLock } from "./lock.js";
import { requireCompiler, requireProgram } from "./prerequisites.js";
import { SQLITE_PACKAGE } from "./sqlite.js";

const UNFINISHED = join(STATE_DIR, "npm-unfinished");
const NODE_ABI = join(STATE_DIR, "node-abi");
const SHOWN_ERRORS = 5;

/**
 * @param {string} lockFile
 * @returns {Record<string, {version?: string, optional?: boolean}>}
 */
function packagesIn(lockFile) {
  try {
    return JSON.parse(readIfPresent(join(PACKAGE_ROOT, lockFile)) ?? "{}").packages ?? {};
  } catch {
    // Half-written or in conflict: npm will say which.
    return {};
  }
}

/**
 * Asks npm's own record, not a stamp of ours, so that a developer's `npm install` counts.
 * @returns {boolean}
 */
function matchesLockFile() {
  const installed = packagesIn("node_modules/.package-lock.json");
  const wanted = Object.entries(packagesIn("package-lock.json"));
  return (
    wanted.length > 0 &&
    wanted.every(
      ([path, { version, optional }]) => !path || optional || installed[path]?.version === version,
    )
  );
}

/** @returns {string[] | undefined} The npm command that node_modules needs, if any. */
function neededCommand() {
  // After an interrupted install, npm would take half-unpacked or unbuilt packages for whole ones.
  if (existsSync(UNFINISHED)) return ["ci"];
  if (!matchesLockFile() || !hasSqlite()) return ["install", "--no-save"];
  const builtFor = readIfPresent(NODE_ABI);
  return builtFor && builtFor !== process.versions.modules ? ["rebuild"] : undefined;
}

/**
 * npm passes over an optional package that it cannot build.
 * @returns {boolean}
 */
function hasSqlite() {
  return existsSync(join(PACKAGE_ROOT, "node_modules", SQLITE_PACKAGE));
}

/** @returns {NodeJS.ProcessEnv} */
function localHeaders() {
  const prefix = resolve(process.execPath, "../..");
  return existsSync(join(prefix, "include/node/node.h")) ? { npm_config_nodedir: prefix } : {};
}

/**
 * @param {string[]} command
 * @returns {Promise<void>}
 */
async function runNpm(command) {
  const flags = [
    "--include=dev",
    "--include=optional",
    "--no-audit",
    "--no-fund",
    "--loglevel=error",
    // npm otherwise keeps to itself why an optional package did not build.
    "--foreground-scripts",
  ];
  /** @type {string[]} */
  const errors = [];
  try {
    await runStep("install the npm dependencies", ["npm", ...command, ...flags], {
      cwd: PACKAGE_ROOT,
      env: { JOBS: "max", ...localHeaders() },
      onLine: (line) => /\berror\b/i.test(line) && errors.push(line),
    });
    const lines = [`npm could not install ${SQLITE_PACKAGE}.`, ...errors.slice(0, SHOWN_ERRORS)];
    if (!hasSqlite()) throw new SetupError(lines.join("\n"));
  } catch (error) {
    // SQLite needs these only where no prebuilt copy can be downloaded.
    requireCompiler();
    requireProgram("make", "make");
    requireProgram("python3", "python");
    throw error;
  }
}

/**
 * @param {import("./base.js").Log} log
 * @returns {Promise<void>}
 */
export async function ensureDependencies(log) {
  if (neededCommand()) {
    await withLock(join(STATE_DIR, "npm.lock"), log, async () => {
      const command = neededCommand();
      if (!command) return;
      log("Installing npm dependencies (a few minutes if SQLite has to be compiled)");
      writeFileSync(UNFINISHED, "");
      await runNpm(command);
      if (command[0] !== "install") rmSync(NODE_ABI, { force: true });
      rmSync(UNFINISHED);
    });
  }
  if (!existsSync(NODE_ABI)) {
    mkdirSync(STATE_DIR, { recursive: true });
    writeFileSync(NODE_ABI, process.versions.modules);
  }
}
