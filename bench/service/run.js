// The service's overhead for each model. Usage: node bench/service/run.js [MODELS...]
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";
import { PACKAGE_ROOT } from "../../src/setup/bootstrap/base.js";
import { ensureBuild } from "../../src/setup/bootstrap/build.js";

process.chdir(PACKAGE_ROOT);
await ensureBuild(console.error);
const outfile = join(PACKAGE_ROOT, "node_modules/.cache/tpucheck/overhead.mjs");
const entryPoints = ["bench/service/overhead.ts"];
await build({
  entryPoints,
  outfile,
  bundle: true,
  format: "esm",
  platform: "node",
  packages: "external",
});
await import(pathToFileURL(outfile).href);
