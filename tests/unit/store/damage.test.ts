import { readdirSync, readFileSync, truncateSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { Database } from "../../../src/store/sqlite.js";
import { project } from "../../support/cli.js";
import { sampleStore } from "../../support/sample-store.js";

const foreign = (version) => (file) =>
  new Database(file).exec(`CREATE TABLE notes (text); PRAGMA user_version = ${version}`).close();

const ours = (spoil) => async (file, folder) => {
  (await sampleStore(folder)).close();
  spoil(file, readFileSync(file));
};

test.each([
  ["another program's", foreign(0), "another program's"],
  ["another program's, with our version number", foreign(2), "another program's"],
  ["no database", (file) => writeFileSync(file, "some notes ".repeat(99)), "damaged"],
  ["cut short", ours((file, bytes) => truncateSync(file, bytes.length / 2)), "damaged"],
  [
    "overwritten in part",
    ours((file, bytes) => writeFileSync(file, bytes.fill(7, 8192))),
    "damaged",
  ],
])("a store that is %s is named, and left untouched", async (_, make, cause) => {
  const user = project({ "m.py": "", "data/.keep": "" });
  const file = user.path("data/store.sqlite");
  await make(file, user.path("data"));
  const state = () => [readFileSync(file, "base64"), readdirSync(user.path("data"))];
  const before = state();
  for (const command of [["runs"], ["report"], ["check", "m.py"]]) {
    const { exitCode, stderr } = await user.run([...command, "--data", "data"]);
    expect([exitCode, stderr]).toEqual([3, expect.stringMatching(`^tpucheck: .*${cause}.*\n$`)]);
  }
  expect(state()).toEqual(before);
});
