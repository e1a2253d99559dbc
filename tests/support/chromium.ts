import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

function findChromium(): string | undefined {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const names = process.env.TPUCHECK_CHROMIUM
    ? [process.env.TPUCHECK_CHROMIUM]
    : ["chromium", "chromium-browser"];
  return names
    .flatMap((name) => (name.includes("/") ? name : folders.map((folder) => join(folder, name))))
    .find((path) => existsSync(path));
}

/** The system's Chromium; where there is none, Playwright looks for its own. */
export const LAUNCH_OPTIONS = {
  executablePath: findChromium(),
  args: ["--disable-gpu", "--disable-quic"],
};
