// Behind the `test`, `lint` and `prepare` scripts of package.json.

import { logToStderr } from "../src/toolchain/bootstrap/base.js";
import { ensureBuild } from "../src/toolchain/bootstrap/build.js";
import { launch } from "../src/toolchain/bootstrap/launch.js";

const [task, ...args] = process.argv.slice(2);

// npm runs `prepare` in the middle of an install, which must not start another.
if (task === "prepare") process.exitCode = (await ensureBuild(logToStderr)) ? 0 : 1;
else await launch(`toolchain/tasks/${task}.js`, args);
