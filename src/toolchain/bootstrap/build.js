import { existsSync, mkdirSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { digestOf, PACKAGE_ROOT, readIfPresent, SetupError, STATE_DIR } from "./base.js";
import { runCommand } from "./command.js";
import { withLock } from "./lock.js";

const DIST = join(PACKAGE_ROOT, "dist");
const STAGING = join(STATE_DIR, "dist");
const STAMP = join(DIST, ".sources");
const BROWSER = "browser";

/**
 * @param {string} folder
 * @returns {string[]} Relative paths of its scripts and styles.
 */
function codeIn(folder) {
  const paths = readdirSync(folder, { recursive: true, encoding: "utf8" });
  return paths.filter((path) => /\.(m?js|tsx?|css|json)$/.test(path)).sort();
}

/** @returns {string} */
function sourceDigest() {
  const sources = ["src", "reports"].flatMap((folder) =>
    codeIn(join(PACKAGE_ROOT, folder)).map((path) => join(folder, path)),
  );
  const inputs = [...sources, "tsconfig.json", "package-lock.json"];
  return digestOf(inputs.map((path) => [path, readIfPresent(join(PACKAGE_ROOT, path))]));
}

/**
 * Types are `npm run lint`'s business: a type error somewhere must not stop every command.
 * @returns {Promise<string[]>} The complaints of each compiler that failed.
 */
async function compile() {
  rmSync(STAGING, { recursive: true, force: true });
  /** @type {(...args: string[]) => ReturnType<typeof runCommand>} */
  const node = (...args) => runCommand([process.execPath, ...args], { cwd: PACKAGE_ROOT });
  const [tsc, bundler] = await Promise.all([
    // Its bin/tsc has no extension, which Node refuses in a module before 20.10.
    node("node_modules/@typescript/native/lib/tsc.js", "--noCheck", "--outDir", STAGING),
    node("reports/build.mjs", join(STAGING, BROWSER)),
  ]);
  // With a syntax error in one file, tsc still writes all the others.
  const emitted =
    existsSync(join(STAGING, "toolchain")) && (tsc.code === 0 || /error TS/.test(tsc.tail));
  if (!emitted || bundler.signal) {
    throw new SetupError(`Could not compile the sources:\n${tsc.tail}${bundler.tail}`);
  }
  // No report at all is better than one made from yesterday's code.
  if (bundler.code !== 0) rmSync(join(DIST, BROWSER), { recursive: true, force: true });
  return [tsc, bundler].filter(({ code }) => code !== 0).map(({ tail }) => tail);
}

/**
 * File by file, so that a process running from dist/ never finds a module absent or cut short.
 * @returns {void}
 */
function publish() {
  const built = new Set(codeIn(STAGING));
  for (const path of built) {
    mkdirSync(dirname(join(DIST, path)), { recursive: true });
    renameSync(join(STAGING, path), join(DIST, path));
  }
  for (const path of codeIn(DIST)) {
    if (!built.has(path) && dirname(path) !== BROWSER) rmSync(join(DIST, path));
  }
}

/**
 * @param {import("./base.js").Log} log
 * @returns {Promise<boolean>} False when some source could not be compiled.
 */
export async function ensureBuild(log) {
  if (readIfPresent(STAMP) === sourceDigest()) return true;
  // Too short a wait to announce.
  const quiet = () => {};
  return withLock(join(STATE_DIR, "build.lock"), quiet, async () => {
    const digest = sourceDigest();
    const previous = readIfPresent(STAMP);
    if (previous === digest) return true;
    if (previous === undefined) log("Compiling TypeScript");
    const complaints = await compile();
    mkdirSync(DIST, { recursive: true });
    writeFileSync(STAMP, "unfinished");
    publish();
    for (const complaint of complaints) log(complaint);
    if (complaints.length === 0) writeFileSync(STAMP, digest);
    return complaints.length === 0;
  });
}
