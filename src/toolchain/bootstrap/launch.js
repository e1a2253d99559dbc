import { existsSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { logToStderr, PACKAGE_ROOT, SetupError } from "./base.js";
import { ensureBuild } from "./build.js";
import { ensureDependencies } from "./dependencies.js";

const EXIT_ENVIRONMENT = 3;

/**
 * No SQLite package serves Node 21.
 * @param {string} version
 * @returns {boolean}
 */
export function isSupportedNode(version) {
  const [major = 0, minor = 0] = version.split(".").map(Number);
  return major >= 22 || (major === 20 && minor >= 3);
}

/** @returns {Promise<void>} */
async function prepare() {
  if (!isSupportedNode(process.versions.node)) {
    throw new SetupError(
      `Node 20.3 or a later 20, or 22 or newer, is needed, and this is ${process.version}. ` +
        "Install it from https://nodejs.org, or with: nvm install 22",
    );
  }
  // An installed package comes compiled, has no tsconfig.json, and may be read-only.
  if (!existsSync(join(PACKAGE_ROOT, "tsconfig.json"))) return;
  await ensureDependencies(logToStderr);
  await ensureBuild(logToStderr);
}

/**
 * Brings a checkout up to date, then runs the `main` of a compiled module.
 * @param {string} entry Relative to dist/.
 * @param {string[]} args
 * @returns {Promise<void>}
 */
export async function launch(entry, args) {
  try {
    await prepare();
    const { main } = await import(pathToFileURL(join(PACKAGE_ROOT, "dist", entry)).href);
    process.exitCode = await main(args);
  } catch (error) {
    // Left uncaught this would be exit code 1, which says that a model failed.
    process.exitCode = EXIT_ENVIRONMENT;
    const explained = error instanceof Error && (error.name === "SetupError" || "syscall" in error);
    console.error("tpucheck:", explained ? error.message : error);
  }
}
