import { readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { PACKAGE_ROOT } from "../paths.js";
import { generatorArguments } from "./messages.js";
import { developmentPython, npmTool, runSteps } from "./steps.js";

function nativeSources(): string[] {
  const paths = readdirSync(join(PACKAGE_ROOT, "native"), { recursive: true, encoding: "utf8" });
  return paths.filter((path) => /\.(cc|h)$/.test(path)).map((path) => join("native", path));
}

/** `npm run lint`. With `--fix`, formats, applies the safe fixes and generates Python's messages. */
export async function main(args: string[]): Promise<number> {
  const fix = args.includes("--fix");
  const python = await developmentPython();
  const pythonTool = (name: string): string => join(dirname(python), name);
  const check = fix ? [] : ["--check"];
  const clangFlags = fix ? ["-i"] : ["--dry-run", "--Werror"];
  return runSteps([
    ["Biome", npmTool("biome"), "check", "--error-on-warnings", ...(fix ? ["--write"] : [])],
    ["tsc", npmTool("tsc"), "-p", "tsconfig.check.json"],
    ["tsc on the reports", npmTool("tsc"), "-p", "reports"],
    ["dependency-cruiser", npmTool("depcruise"), "src", "reports"],
    ["Python's messages", pythonTool("datamodel-codegen"), ...generatorArguments(), ...check],
    ["import-linter", "env", "PYTHONPATH=runners", pythonTool("lint-imports"), "--no-cache"],
    ["ruff format", pythonTool("ruff"), "format", ...check],
    ["ruff check", pythonTool("ruff"), "check", ...(fix ? ["--fix"] : [])],
    ["mypy", python, "-m", "mypy"],
    ["clang-format", pythonTool("clang-format"), ...clangFlags, ...nativeSources()],
  ]);
}
