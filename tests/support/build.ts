import { logToStderr } from "../../src/toolchain/bootstrap/base.js";
import { ensureBuild } from "../../src/toolchain/bootstrap/build.js";

/** Child processes run from dist/, which a bare `npx vitest` would leave stale. */
export async function setup() {
  await ensureBuild(logToStderr);
}
