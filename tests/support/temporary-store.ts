import { readFileSync } from "node:fs";
import { onTestFinished } from "vitest";
import { publishReports } from "../../src/publish/publish.js";
import { Store } from "../../src/store/store.js";
import { project } from "./cli.js";

/** An empty store in a project that goes when the test ends. */
export function temporaryStore() {
  const home = project();
  const store = Store.open(home.path("data"));
  onTestFinished(() => store.close());
  const publish = async (run = "latest", out = "out") => {
    await publishReports(store, run, home.path(out));
    const text = (name: string) => readFileSync(home.path(`${out}/${name}`), "utf8");
    return { ...home.reports(out), text };
  };
  return { home, store, publish };
}
