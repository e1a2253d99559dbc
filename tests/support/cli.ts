import { onTestFinished } from "vitest";
import { Project } from "./project.js";

export { BIN, Project, Running, until } from "./project.js";

/** A project that goes when the test ends. In `beforeAll`, use `new Project` and `remove`. */
export function project(files?: Record<string, string | Uint8Array>) {
  const made = new Project(files);
  onTestFinished(() => made.remove());
  return made;
}
