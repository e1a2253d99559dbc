import { existsSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { logToStderr, PACKAGE_ROOT, SetupError } from "./base.js";
import { ensureBuild } from "./build.js";
import { ensureDependencies } from "./dependencies.js";

const EXIT_ENVIRONMENT = 3;
const OLDEST_NODE = 20;

/** @returns {Promise<void>} */
async function prepare() {
  if (Number.parseInt(process.versions.node, 10) < OLDEST_NODE) {
    throw new SetupError(
      `Node ${OLDEST_NODE} or newer is needed, and this is ${process.version}. ` +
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
