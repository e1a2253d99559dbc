import { execFileSync } from "node:child_process";
import { readFileSync, statSync } from "node:fs";
import { parse } from "csv-parse/sync";
import fc from "fast-check";
import { marked } from "marked";
import { SaxesParser } from "saxes";
import { expect, test } from "vitest";
import { markKnownFailures } from "../../../src/expectations/known-failures.js";
import { rerunCommand } from "../../../src/protocol/rerun.js";
import { csvRow } from "../../../src/publish/csv.js";
import { JunitFile } from "../../../src/publish/junit.js";
import { markdownText } from "../../../src/publish/markdown.js";
import { closingTable } from "../../../src/publish/terminal.js";
import {
  HOSTILE,
  mismatchedModel,
  SETTINGS,
  sampleModel,
  saveRun,
  stoppedModel,
} from "../../support/sample-runs.js";
import { temporaryStore } from "../../support/temporary-store.js";

const PIECES = [
  ..."<>&\"'`*_~[]()|\\!#@:=+-;,$ \t\n\r\0a",
  "http://a.b",
  "www.a.b",
  "a@b.co",
  "\u001b[3",
  "\ud800",
  "]]>",
];
const nasty = fc
  .array(fc.constantFrom(...PIECES), { maxLength: 12 })
  .map((parts) => parts.join(""));

function crashed(id: string, message: string) {
  return stoppedModel(id, {
    status: "fail",
    reason: "crash",
    stage: "execute",
    message,
    logTail: message,
  });
}

/** Throws on anything that is not well-formed XML 1.0. */
function elements(xml: string) {
  const found: Record<string, string>[] = [];
  const parser = new SaxesParser();
  parser.on("opentag", ({ name, attributes }) => found.push({ tag: name, ...attributes }));
  parser.write(xml).close();
  return found;
}

test("hostile names and logs stay text in XML, CSV, Markdown and the terminal", async () => {
  const { store, publish } = temporaryStore();
  saveRun(store, [crashed(`=cmd|${HOSTILE}`, HOSTILE)], { selection: HOSTILE });
  const { text, coverage } = await publish();
  expect(coverage.models[0].message).toBe(HOSTILE);

  const xml = elements(text("coverage/junit.xml"));
  expect(xml.find(({ tag }) => tag === "failure")?.message).toContain("<img src=x");
  expect(new Set(xml.filter(({ tag }) => tag === "testcase").map(({ name }) => name)).size).toBe(
    15,
  );

  const rows = parse<Record<string, string>>(text("coverage/coverage.csv"), { columns: true });
  expect(rows).toHaveLength(15);
  expect(rows[0]).toMatchObject({ model: expect.stringMatching(/^'=cmd/), status: "fail" });

  expect(await marked(text("coverage/summary.md"))).not.toMatch(/<(img|script|a)\b/);
  const bugReport = await marked(text(`coverage/${coverage.fixNext[0].bugReport}`));
  expect(bugReport).toContain("&lt;img src=x");
  expect(bugReport).not.toMatch(/<(img|script|a)\b/);
  expect(closingTable(store, "latest").replaceAll("\n", "")).not.toMatch(/\p{Cc}/u);
});

test("no text becomes markup or an extra column in Markdown", () => {
  const property = fc.property(nasty, (text) => {
    const html = marked(`| a | b |\n| - | - |\n| ${markdownText(text)} | end |`, { async: false });
    expect(html).toMatch(/<tbody><tr>\n<td>[^<]*<\/td>\n<td>end<\/td>/);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test("no text becomes a formula or an extra column in CSV, with either separator", () => {
  const property = fc.property(nasty, (text) => {
    expect(parse(csvRow([text, "end"]))).toEqual([[expect.any(String), "end"]]);
    for (const part of csvRow([text]).split(/[;\t\n]/)) expect(part).not.toMatch(/^[\s"]*[=+\-@]/);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
  expect(csvRow([-1.5, true, null])).toBe("-1.5,true,\r\n");
});

test("the command to run a model again passes its name through a shell unchanged", () => {
  const id = `my 'model' $(echo no) "x".py`;
  const settings = { ...SETTINGS, modes: ["fuse"], inputs: { seed: 7 } };
  const invocation = { python: "my env/python", with: ["a.whl", "b==1"] };
  const command = rerunCommand({ key: id }, { id: "night", settings, invocation });
  const words = execFileSync("sh", ["-c", `printf '%s\\n' ${command}`], { encoding: "utf8" });
  expect(words.trim().split("\n")).toEqual([
    ...["tpucheck", "check", id, "--backend", "cpu", "--modes", "fuse", "--seed", "7"],
    ...["--timeout", "600", "--error-budget", "0.001", "--tpu-targets", "v6e"],
    ...["--python", "my env/python", "--with", "a.whl", "--with", "b==1", "--fresh"],
    ...["--data", "tpucheck-again/store", "--out", "tpucheck-again/night"],
  ]);
  expect(rerunCommand(sampleModel("a/b"), { id: "night", settings })).toContain(
    ` a/b@${"1".repeat(40)} `,
  );
});

test("a known failure is skipped in JUnit, and still a failure in coverage", async () => {
  const { store, publish } = temporaryStore();
  const known = [{ model: "m", failure: "mismatch" as const, reason: "upstream" }];
  saveRun(store, [markKnownFailures(mismatchedModel("m"), known, "cpu")]);
  const { text, coverage } = await publish();
  expect(elements(text("coverage/junit.xml"))[0]).toMatchObject({ failures: "0", skipped: "10" });
  expect(coverage.totals).toMatchObject({ models: { fail: 1 }, knownFailures: 1 });
});

test("the summary of a run that fails at length fits GitHub's limit", async () => {
  const { store, publish } = temporaryStore();
  const ids = Array.from({ length: 120 }, (_, index) => `${index}${"<".repeat(3000)}`);
  store.write(() =>
    saveRun(
      store,
      ids.map((id) => stoppedModel(id, { status: "pass" })),
    ),
  );
  store.write(() =>
    saveRun(
      store,
      ids.map((id) => stoppedModel(id, { status: "fail", reason: "crash", message: `m${id}` })),
    ),
  );
  const summary = (await publish()).text("coverage/summary.md");
  expect(Buffer.byteLength(summary)).toBeLessThan(1 << 20);
  expect(summary).toContain("… and 70 more.");
});

test.each([
  [5000, 75_000],
  [50_000, 50_000],
])("JUnit for %i failing models has %i cases, and fits GitLab's limit", (plannedModels, cases) => {
  const { home, store } = temporaryStore();
  const junit = new JunitFile(home.path("junit.xml"), { ...saveRun(store, []), plannedModels });
  const model = crashed("an-organisation/a-model-with-a-fairly-long-name-v2", "<".repeat(5000));
  for (let count = 0; count < plannedModels; count += 1) junit.add(model);
  junit.finish();
  expect(statSync(home.path("junit.xml")).size).toBeLessThan(30e6);
  expect(readFileSync(home.path("junit.xml"), "utf8").slice(0, 200)).toContain(
    `tests="${cases}" failures="${cases}"`,
  );
});
