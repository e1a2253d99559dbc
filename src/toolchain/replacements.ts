import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { z } from "zod";
import { withoutCredentials } from "../lib/text.js";
import { messageOf, UsageError } from "../protocol/errors.js";
import type { Log } from "./bootstrap/base.js";
import { contentHash } from "./content-hash.js";
import { describePython } from "./interpreter.js";
import { ensureOverlay } from "./overlay.js";
import { pipInstall } from "./pip.js";
import { installRuntime } from "./tpu-library.js";

const LOCAL = /^[./~]|^[^:@]*(\/|\.(whl|zip|tar\.gz)$)/;
const SPECIFIER = /^[a-z0-9][\w.-]*(\[[\w., -]*\])?\s*($|[<>!~=]=|[<>@;])|^[a-z+]+:\/\//i;
const EXACT_VERSION = /^[\w.-]+==[\w.+!]+$/;

/** Without `--ignore-installed`, pip passes over a rebuilt wheel that kept its version number. */
const ONLY_THESE = ["--no-deps", "--ignore-installed"];

/** What pip says of a bad value. With no versions to offer, the index may just be unreachable. */
const REJECTIONS = [
  /Could not find a version that satisfies the requirement \S+(?= \(from versions: \d)/,
  /(?<=ERROR: ).*(is not a (supported|valid) wheel|is invalid|is not installable|Invalid (requirement|wheel)).*/,
];

const PipReport = z.object({ install: z.array(z.object({ download_info: z.unknown() })) });

/** Checks one `--with` value, and makes a path absolute. */
export function parseReplacement(value: string): string {
  if (LOCAL.test(value)) {
    if (!existsSync(value)) throw new UsageError(`--with: ${value} does not exist.`);
    return resolve(value);
  }
  if (SPECIFIER.test(value)) return value;
  throw new UsageError(
    `--with: "${value}" is neither a wheel nor a requirement such as libtpu==0.0.55.`,
  );
}

async function installOnly(python: string, args: string[], log: Log): Promise<string> {
  try {
    return await pipInstall(python, [...ONLY_THESE, ...args], log);
  } catch (error) {
    const rejection = REJECTIONS.map((pattern) => pattern.exec(messageOf(error))).find(Boolean);
    throw rejection ? new UsageError(`--with: ${rejection[0]}`, { cause: error }) : error;
  }
}

/** What a value means today: tomorrow the same path, URL or range may give another build. */
async function identify(python: string, spec: string): Promise<unknown> {
  if (spec.startsWith("/")) return contentHash([spec]);
  if (EXACT_VERSION.test(spec)) return spec;
  const args = ["--dry-run", "--quiet", "--report=-", spec];
  const report = PipReport.parse(JSON.parse(await installOnly(python, args, () => {})));
  return [spec, report.install];
}

/** The environment of `basePython`, with these packages in place of its own. */
export async function ensureReplaced(
  basePython: string,
  specs: string[],
  log: Log,
): Promise<string> {
  const key = await Promise.all(specs.map((spec) => identify(basePython, spec)));
  const install = async (python: string): Promise<void> => {
    await installOnly(python, specs, log);
    // Now the dependencies that the base does not satisfy.
    await installRuntime(python, specs, undefined, log);
  };
  const title = specs.map(withoutCredentials).join(", ");
  return ensureOverlay(await describePython(basePython), { title, key, install }, log);
}
