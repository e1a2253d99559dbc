import { join } from "node:path";
import { PACKAGE_ROOT } from "../../toolchain/paths.js";
import { readText } from "./files.js";

export const SUITES_DIR = join(PACKAGE_ROOT, "models", "suites");

const known = new Map<string, Promise<ReadonlySet<string>>>();

function namesInSuite(suite: string, pattern: RegExp): Promise<ReadonlySet<string>> {
  const read = (): Promise<ReadonlySet<string>> =>
    readText(join(SUITES_DIR, `${suite}.txt`)).then((text) => new Set(text?.match(pattern)));
  const names = known.get(suite) ?? read();
  known.set(suite, names);
  return names;
}

/** The model types that the pinned transformers has classes for; empty without that suite. */
export function knownArchitectures(): Promise<ReadonlySet<string>> {
  return namesInSuite("architectures", /(?<=^arch:)[\w.-]+/gm);
}

/** The OpInfo entries of the pinned torch. */
export function knownOperators(): Promise<ReadonlySet<string>> {
  return namesInSuite("operators", /(?<=^op:)[\w.-]+/gm);
}
