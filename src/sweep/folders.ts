import { accessSync, constants, existsSync, statSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { UsageError } from "../protocol/errors.js";

/** Finds out now, not after hours of work, that a folder cannot be written. Creates nothing. */
export function requireWritableFolder(flag: string, path: string): string {
  const folder = resolve(path);
  let nearest = folder;
  while (!existsSync(nearest)) nearest = dirname(nearest);
  if (!statSync(nearest).isDirectory()) {
    throw new UsageError(`${flag} takes a folder, and ${nearest} is a file.`);
  }
  try {
    accessSync(nearest, constants.W_OK);
  } catch (cause) {
    throw new UsageError(`${flag} takes a folder that you can write, unlike ${nearest}.`, {
      cause,
    });
  }
  return folder;
}
