#!/usr/bin/env node
import { launch } from "../src/toolchain/bootstrap/launch.js";

await launch("cli/main.js", process.argv.slice(2));
