#!/usr/bin/env node
import { launch } from "../src/setup/bootstrap/launch.js";

await launch("cli/main.js", process.argv.slice(2));
