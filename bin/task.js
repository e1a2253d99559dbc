// Behind the `test`, `lint` and `prepare` scripts of package.json.

import { logToStderr } from "../src/setup/bootstrap/base.js";
import { ensureBuild } from "../src/setup/bootstrap/build.js";
import { launch } from "../src/setup/bootstrap/launch.js";

const [task, ...args] = process.argv.slice(2);

// npm runs `prepare` in the middle of an install, which must not start another.
if (task === "prepare") process.exitCode = (await ensureBuild(logToStderr)) ? 0 : 1;
else await launch(`setup/tasks/${task}.js`, args);
