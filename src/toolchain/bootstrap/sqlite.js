/**
 * better-sqlite3 13 comes built, so it needs no install script, which npm 12 would not run. It
 * takes Node-API 10, so an older Node gets version 12, which its older npm builds.
 */
export const SQLITE_PACKAGE =
  Number(process.versions.napi) >= 10 ? "better-sqlite3-prebuilt" : "better-sqlite3";
