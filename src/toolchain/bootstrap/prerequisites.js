import { accessSync, constants, statSync } from "node:fs";
import { delimiter, resolve } from "node:path";
import { SetupError } from "./base.js";

const INSTALLERS = {
  "apt-get": "apt-get update && apt-get install -y",
  dnf: "dnf install -y",
  zypper: "zypper install -y",
  pacman: "pacman -S --noconfirm",
};

/** @typedef {keyof typeof INSTALLERS} Manager */

/** Each prerequisite's package, by package manager. */
const PACKAGES = {
  compiler: { "apt-get": "g++", dnf: "gcc-c++", zypper: "gcc-c++", pacman: "gcc" },
  make: { "apt-get": "make", dnf: "make", zypper: "make", pacman: "make" },
  flock: { "apt-get": "util-linux", dnf: "util-linux", zypper: "util-linux", pacman: "util-linux" },
  python: { "apt-get": "python3-venv", dnf: "python3.12", zypper: "python312", pacman: "python" },
  redis: { "apt-get": "redis-server", dnf: "redis", zypper: "redis", pacman: "redis" },
  chromium: { "apt-get": "chromium", dnf: "chromium", zypper: "chromium", pacman: "chromium" },
};

/** @typedef {keyof typeof PACKAGES} Prerequisite */

/**
 * @param {string} name A bare name is looked up on PATH.
 * @returns {string | undefined}
 */
export function findProgram(name) {
  const folders = name.includes("/") ? ["."] : (process.env.PATH ?? "").split(delimiter);
  return folders.map((folder) => resolve(folder, name)).find(isExecutable);
}

/**
 * @param {string} path
 * @returns {boolean}
 */
function isExecutable(path) {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/**
 * The shell command that installs these on this machine.
 * @param {Prerequisite[]} prerequisites
 * @returns {string}
 */
export function installCommand(prerequisites) {
  const managers = /** @type {Manager[]} */ (Object.keys(INSTALLERS));
  const manager = managers.find((name) => findProgram(name)) ?? "apt-get";
  const sudo = process.getuid?.() === 0 ? "" : "sudo ";
  const installer = sudo + INSTALLERS[manager].replace("&& ", `&& ${sudo}`);
  return [installer, ...prerequisites.map((name) => PACKAGES[name][manager])].join(" ");
}

/**
 * @param {string} name
 * @param {Prerequisite} prerequisite
 * @returns {string} The program's path.
 */
export function requireProgram(name, prerequisite) {
  const path = findProgram(name);
  if (path) return path;
  throw new SetupError(`${name} is missing. Install it with: ${installCommand([prerequisite])}`);
}

/** @returns {string} */
export function requireCompiler() {
  const installed = ["c++", "g++", "clang++"].find((name) => findProgram(name));
  return requireProgram(process.env.CXX || installed || "g++", "compiler");
}
