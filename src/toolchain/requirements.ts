import { readFileSync } from "node:fs";
import { join } from "node:path";
import { PACKAGE_ROOT } from "./paths.js";

type PinFile =
  | "requirements"
  | "requirements-dev"
  | "requirements-exec"
  | "requirements-kernels"
  | "constraints";

export function pinFile(name: PinFile): string {
  return join(PACKAGE_ROOT, "runners", `${name}.txt`);
}

/** Lines such as `torch==2.14.1`, sorted, so that comments and order change no cache key. */
export function pins(name: PinFile): string[] {
  const lines = readFileSync(pinFile(name), "utf8").split("\n");
  return lines
    .map((line) => line.replace(/#.*/, "").trim())
    .filter(Boolean)
    .sort();
}

export function nameOf(pin: string): string {
  return pin.replace(/==.*/, "");
}
