import { renameSync } from "node:fs";
import { join } from "node:path";
import { buildSync } from "esbuild";

/** Node 20 runs no TypeScript. The bundle lies under node_modules, to find its imports. */
export function bundleScriptedProcess(root: string) {
  const bundle = join(root, "node_modules/.cache/tpucheck/scripted-process.mjs");
  const outfile = `${bundle}.${process.pid}`;
  const entryPoints = [join(root, "tests/support/scripted-process.ts")];
  buildSync({
    entryPoints,
    outfile,
    bundle: true,
    format: "esm",
    platform: "node",
    packages: "external",
  });
  renameSync(outfile, bundle);
  return bundle;
}
