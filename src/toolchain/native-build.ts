import { existsSync, readdirSync, readFileSync } from "node:fs";
import { rename } from "node:fs/promises";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { digestOf, type Log } from "./bootstrap/base.js";
import { runStep } from "./bootstrap/command.js";
import { withLock } from "./bootstrap/lock.js";
import { requireCompiler } from "./bootstrap/prerequisites.js";
import { cacheHome, PACKAGE_ROOT } from "./paths.js";

const COMMON_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-pthread", "-Wall", "-Wextra"];
const ADDON_FLAGS = ["-fvisibility=hidden", "-DNAPI_VERSION=8", "-DNAPI_CPP_EXCEPTIONS"];

interface Library {
  file: string;
  /** Relative to native/. Every `.cc` file in it is compiled. */
  folder: string;
  includeDirs: string[];
  flags: string[];
}

function filesIn(folder: string, pattern: RegExp): string[] {
  const names = readdirSync(folder).filter((name) => pattern.test(name));
  return names.sort().map((name) => join(folder, name));
}

async function ensureLibrary(library: Library, log: Log): Promise<string> {
  const folder = join(PACKAGE_ROOT, "native", library.folder);
  // A newer compiler has new warnings, so only CI makes them errors. CXXFLAGS would reach SQLite too.
  const own = process.env.TPUCHECK_CXXFLAGS?.split(/\s+/).filter(Boolean) ?? [];
  const flags = [...COMMON_FLAGS, ...library.flags, ...own];
  const inputs = [folder, ...library.includeDirs].flatMap((path) => filesIn(path, /\.(cc|h)$/));
  const key = digestOf([process.arch, flags, inputs.map((path) => readFileSync(path, "utf8"))]);
  const output = join(cacheHome(), "native", `${key.slice(0, 16)}-${library.file}`);
  if (existsSync(output)) return output;

  await withLock(join(dirname(output), `${library.file}.lock`), log, async () => {
    if (existsSync(output)) return;
    const compiler = requireCompiler();
    log(`Compiling native/${library.folder}`);
    const includes = library.includeDirs.flatMap((path) => ["-isystem", path]);
    const draft = `${output}.draft`;
    const args = [...flags, ...includes, ...filesIn(folder, /\.cc$/), "-o", draft, "-ldl"];
    await runStep(`compile native/${library.folder}`, [compiler, ...args]);
    await rename(draft, output);
  });
  return output;
}

/** Node-API is the same in every Node, so these headers serve without a download. */
function nodeApiHeaders(): string[] {
  const folderOf = (name: string): string =>
    dirname(createRequire(import.meta.url).resolve(`${name}/package.json`));
  return [folderOf("node-addon-api"), join(folderOf("node-api-headers"), "include")];
}

export function ensureStatisticsAddon(log: Log): Promise<string> {
  // Without contraction into FMA, every CPU computes the same statistics.
  const flags = [...ADDON_FLAGS, "-O3", "-ffp-contract=off", "-fno-trapping-math"];
  const includeDirs = nodeApiHeaders();
  return ensureLibrary(
    { file: "statistics.node", folder: "addon/statistics", includeDirs, flags },
    log,
  );
}

export function ensureTpuClient(pjrtHeaders: string, log: Log): Promise<string> {
  const flags = [...ADDON_FLAGS, "-O1", "-DNODE_ADDON_API_CPP_EXCEPTIONS_ALL"];
  const includeDirs = [...nodeApiHeaders(), pjrtHeaders];
  return ensureLibrary({ file: "tpu.node", folder: "addon/tpu", includeDirs, flags }, log);
}

export function ensureOpensLibrary(log: Log): Promise<string> {
  // Preloaded, so it must not choose the C++ library before PyTorch's own packages do.
  const flags = ["-O2", "-fno-exceptions", "-fno-threadsafe-statics", "-Wl,--as-needed"];
  return ensureLibrary({ file: "opens.so", folder: "opens", includeDirs: [], flags }, log);
}

export function ensureBridge(pjrtHeaders: string, log: Log): Promise<string> {
  const includeDirs = [pjrtHeaders];
  return ensureLibrary({ file: "bridge.so", folder: "bridge", includeDirs, flags: ["-O2"] }, log);
}
