import { join } from "node:path";
import { UsageError } from "../../protocol/errors.js";
import { SUITES_DIR } from "../hub/architectures.js";
import { namesIn } from "../hub/files.js";
import { quote } from "./hub-name.js";

export const DEFAULT_SUITE = "smoke";

export async function suitePath(name: string): Promise<string> {
  const files = (await namesIn(SUITES_DIR)).filter((file) => file.endsWith(".txt")).sort();
  if (files.includes(`${name}.txt`)) return join(SUITES_DIR, `${name}.txt`);
  const names = files.map((file) => file.slice(0, -".txt".length));
  throw new UsageError(`unknown suite ${quote(name)}; the suites are ${names.join(", ")}`);
}
