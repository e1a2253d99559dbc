// The service's overhead for each model. Usage: node bench/service/run.js [MODELS...]
import { pathToFileURL } from "node:url";
import { PACKAGE_ROOT } from "../../src/toolchain/bootstrap/base.js";
import { ensureBuild } from "../../src/toolchain/bootstrap/build.js";
import { bundleScript } from "../../tests/support/bundle.js";

process.chdir(PACKAGE_ROOT);
await ensureBuild(console.error);
await import(pathToFileURL(bundleScript(PACKAGE_ROOT, "bench/service/overhead.ts")).href);
