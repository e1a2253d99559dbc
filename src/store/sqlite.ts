import { createRequire } from "node:module";
import type BetterSqlite from "better-sqlite3";
import { SetupError } from "../toolchain/bootstrap/base.js";
import { SQLITE_PACKAGE } from "../toolchain/bootstrap/sqlite.js";

function load(): typeof BetterSqlite {
  try {
    const Loaded: typeof BetterSqlite = createRequire(import.meta.url)(SQLITE_PACKAGE);
    // Its native part loads only with the first database.
    new Loaded(":memory:").close();
    return Loaded;
  } catch (cause) {
    const remedy =
      "Install tpucheck again with this Node, and with optional dependencies. Before Node 22.14 " +
      "that also takes install scripts and, where npm cannot download SQLite, a C++ compiler.";
    throw new SetupError(`SQLite is not installed for Node ${process.version}. ${remedy}`, {
      cause,
    });
  }
}

export const Database: typeof BetterSqlite = load();
export type Database = BetterSqlite.Database;
