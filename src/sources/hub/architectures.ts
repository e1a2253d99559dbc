import { join } from "node:path";
import { PACKAGE_ROOT } from "../../toolchain/paths.js";
import { readText } from "./files.js";

export const SUITES_DIR = join(PACKAGE_ROOT, "models", "suites");

let known: Promise<ReadonlySet<string>> | undefined;

/** The model types that the pinned transformers has classes for; empty without that suite. */
export function knownArchitectures(): Promise<ReadonlySet<string>> {
  known ??= readText(join(SUITES_DIR, "architectures.txt")).then(
    (text) => new Set(text?.match(/(?<=^arch:)[\w.-]+/gm)),
  );
  return known;
}
