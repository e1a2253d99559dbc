import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";

export { PACKAGE_ROOT } from "./bootstrap/base.js";

/** Holds what set-up makes. All of it can be deleted, and is then made again. */
export function cacheHome(): string {
  const { TPUCHECK_CACHE, XDG_CACHE_HOME = "" } = process.env;
  if (TPUCHECK_CACHE) return resolve(TPUCHECK_CACHE);
  return join(isAbsolute(XDG_CACHE_HOME) ? XDG_CACHE_HOME : join(homedir(), ".cache"), "tpucheck");
}
