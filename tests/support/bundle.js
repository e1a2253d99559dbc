import { renameSync } from "node:fs";
import { basename, join } from "node:path";
import { buildSync } from "esbuild";

/** Node 20 runs no TypeScript. The bundle lies under node_modules, to find its imports. */
export function bundleScript(root, script) {
  const bundle = join(root, "node_modules/.cache/tpucheck", `${basename(script, ".ts")}.mjs`);
  const outfile = `${bundle}.${process.pid}`;
  const entryPoints = [join(root, script)];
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
