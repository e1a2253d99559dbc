import { fileURLToPath } from "node:url";
import { build } from "esbuild";

await build({
  absWorkingDir: fileURLToPath(new URL(".", import.meta.url)),
  entryPoints: {
    coverage: "coverage/main.tsx",
    performance: "performance/main.tsx",
    style: "style/index.css",
  },
  outdir: process.argv[2] ?? "../dist/browser",
  bundle: true,
  minify: true,
  target: "es2022",
  logLevel: "warning",
});
