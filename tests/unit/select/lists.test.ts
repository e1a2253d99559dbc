import { truncateSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { beforeEach, expect, vi } from "vitest";
import { MAX_LIST_BYTES } from "../../../src/sources/select/list/list-text.js";
import { select, test, usageError, writeFiles } from "../../support/hub-world.js";

const MODELS = ["gpt2", "acme/a", "acme/b.v1"];
const CLEAN = "gpt2\nacme/a\nacme/b.v1\n";
const TABLE = "rank,Model ID,downloads\n1,gpt2,30\n2,acme/a,20\n3,acme/b.v1,10\n";

beforeEach(({ hub: _started }) => void vi.stubEnv("HF_HUB_OFFLINE", "1"));

const read = (dir, content, lines) =>
  select({ list: join(writeFiles(dir, { list: content }), "list") }, lines);
const keysIn = async (dir, content) => (await read(dir, content)).map(({ key }) => key);

test.for(
  Object.entries({
    "comments and blank rows":
      "# a, b\n\ngpt2 # small; see x/y\n  acme/a  #old\n// acme/c\nacme/b.v1",
    "duplicates and URLs": "gpt2\nhttps://huggingface.co/acme/a\nACME/A\nacme/b.v1/\ngpt2@main",
    "a title and bullets": "Models to check\n\n- gpt2\n- acme/a\n- `acme/b.v1`",
    "a header alone": `MODEL_ID\n${CLEAN}`,
    "CRLF and a BOM": `\ufeff${TABLE.replaceAll("\n", "\r\n")}`,
    "CR alone": TABLE.replaceAll("\n", "\r"),
    "UTF-16 LE": Buffer.from(`\ufeff${TABLE.replaceAll(",", "\t")}`, "utf16le"),
    "UTF-16 BE without a BOM": Buffer.from(TABLE, "utf16le").swap16(),
    "Windows-1252": Buffer.from(`Mod\xe8les du jour\n${TABLE}`, "latin1"),
    "colours and invisible spaces": "\x1b[32mgpt2\x1b[0m\nacme/a\u200b\n\u00a0acme/b.v1",
    "semicolons and decimal commas": "sep=;\nRepo;score\ngpt2;0,5\nacme/a;1,5\nacme/b.v1;2,5",
    "titles above the header": `Models\nExported 12/01/2026,,\n,,\n${TABLE}`,
    "a repeated header and a total": `${TABLE}${TABLE},Total,120\n`,
    "quoted notes": 'note,model\n"a, ""b""\nc",gpt2\nIssue #3,acme/a\n,"acme/b.v1"',
    "row numbers headed id": "id,name\n1,gpt2\n2,acme/a\n3,acme/b.v1",
    "row numbers headed #": "#,base,model\n1,x/y,gpt2\n2,x/y,acme/a\n3,x/y,acme/b.v1",
    "a title that could be a header": "Models\n1,gpt2\n2,acme/a\n3,acme/b.v1",
    "no header": "1,gpt2,nlp\n2,acme/a,nlp\n3,acme/b.v1,vision",
    "a header in other words": "Modell;Anzahl\ngpt2;3\nacme/a;2\nacme/b.v1;1",
    "a Markdown table":
      "| Model | n |\n| --- | --: |\n| **gpt2** | 1 |\n| acme/a | 2 |\n| acme/b.v1 | 3 |",
    "aligned columns": "model       n\ngpt2        1\nacme/a      2\nacme/b.v1   3",
    YAML: "# mine\nmodels:\n  - gpt2\n  - acme/a # best\n  - 'acme/b.v1'\nnote: for x/y",
    "YAML records": "---\n- model: gpt2\n  batch: 8\n- model: acme/a\n- {model: acme/b.v1}",
    "YAML with anchors":
      "base: &b {batch: 8}\nmodels:\n- {<<: *b, id: gpt2}\n- acme/a\n- id: acme/b.v1",
    "YAML as it is typed": "models:\n\t- model:\u00a0gpt2\n\t- acme/ａ\n\t- acme/b.v1",
    "YAML by group": "models:\n  text: [gpt2, acme/a]\n  vision:\n    - acme/b.v1",
    "YAML keyed by id": "models:\n- gpt2\n- acme/a:\n    batch: 8\n- acme/b.v1:",
    "a title with a colon": `Models:\n${CLEAN}`,
    "a support matrix":
      "Model,Train/Eval,FP32/BF16\ngpt2,yes/no,yes\nacme/a,N/A,no/yes\nacme/b.v1,yes,yes",
    "one whose models come last": "Train/Eval,Model\nyes,gpt2\nno,acme/a\nno,acme/b.v1",
    "batch sizes after spaces": "gpt2 128\nacme/a\nacme/b.v1  64 fp16",
    "U+2028 and U+2029": "gpt2\u2028acme/a\u2029acme/b.v1",
    "one row": "gpt2, acme/a, acme/b.v1",
    "a JSON array": JSON.stringify(MODELS),
    "JSON by hand":
      '// mine\n{"tags": ["x"], "Models": ["gpt2", "acme/a", /* new */ "acme/b.v1",]}',
    "the Hub's own JSON": JSON.stringify(
      MODELS.map((id) => ({ _id: "621ffd", id, tags: ["x/y"] })),
    ),
    "JSON Lines with NaN": MODELS.map((id) => `{"repo_id": "${id}", "score": NaN}`).join("\n"),
    "fenced JSON": `\`\`\`json\n${JSON.stringify(MODELS, null, 2)}\n\`\`\``,
  }),
)("reads %s", async ([, content], { dir }) => {
  expect(await keysIn(dir, content)).toEqual(MODELS);
});

test.for([
  "adv_inception_v3 128\nbeit_base 64\n",
  "adv_inception_v3,128\nbeit_base,64\n",
  "Model,Train/Eval\nadv_inception_v3,yes/no\nbeit_base,no\n",
])("reads the bare names in %j", async (content, { dir }) => {
  expect(await keysIn(dir, content)).toEqual(["adv_inception_v3", "beit_base"]);
});

test("YAML keeps a revision as it was typed, and names a fault by its line", async ({ dir }) => {
  const [{ source }] = await read(dir, "acme/a:\n  revision: 1234e56");
  expect(source).toMatchObject({ repo: "acme/a", revision: "1234e56" });
  const list = join(writeFiles(dir, { "a.yml": "models:\n  - a/b\n - [c/d" }), "a.yml");
  await expect(select({ list })).rejects.toMatchObject(usageError(/a.yml:3: invalid YAML/));
});

test.for([
  ["Model,Train/Eval,v5e/v6e\n", /list: it names no models/],
  ["# none\n\n", /list: it names no models/],
  ["# first\n\nacme/a\nacme/b c\n", /list:4: "acme\/b c" is not a Hub id/],
  ["acme/a b\nacme/c\n", /list:1: "acme\/a b" is not a Hub id/],
  ["acme/a\n./absent.py\n", /list:2: no such file/],
  ["acme/a\narch:whispr\n", /list:2: .*did you mean arch:whisper/],
  ["acme/a\nacme/b,acme/c\n", /list:1: columns 1 and 2 could each hold the models/],
  ["model\nacme/a\nacme/b,acme/c\n", /list:3: .*more cells than the header/],
  ["model,note\nacme/a,x\n,acme/b\n", /list:3: "acme\/b" is outside the column/],
  ["model,task\n,fill-mask\n", /names no models/],
  ['model,note\nacme/a,"open\nacme/b,x\n', /list:2: a quotation mark is never closed/],
  ["model,revision\nacme/a@v1,v2\n", /list:2: .*disagrees/],
  ['[\n"acme/a"\n"acme/b"]', /list:3: invalid JSON: comma expected/],
  ['[\n"acme/a",\n7]', /list:3: .*not this number/],
  ['[{"id": "acme/a"},\n{"note": "x"}]', /list:2: this record names no model/],
  ['{"a": ["x/y"], "b": ["x/z"]}', /under "models"/],
  ["PK\x03\x04sheet", /save it as CSV/],
  ["acme/a\0\n", /not text/],
])("refuses %j", async ([content, message], { dir }) => {
  await expect(read(dir, content)).rejects.toMatchObject(usageError(message));
});

test("refuses a list that is missing, a folder, or too large", async ({ dir }) => {
  const list = join(dir, "list");
  await expect(select({ list })).rejects.toMatchObject(usageError(/no such file/));
  await expect(select({ list: dir })).rejects.toMatchObject(usageError(/is a folder/));
  writeFiles(dir, { list: CLEAN });
  truncateSync(list, MAX_LIST_BYTES + 1);
  await expect(select({ list })).rejects.toMatchObject(usageError(/larger than 16 MB/));
});

test("says which rows it passed over", async ({ dir }) => {
  const lines = [];
  await read(dir, `Nightly set\n${TABLE}4,,0\n`, lines);
  expect(lines.filter((line) => line.includes("ignored"))).toEqual([
    expect.stringMatching(/list:1: .*Nightly set/),
    expect.stringMatching(/list:6: .*4 0/),
  ]);
});

test("takes revisions from their own column", async ({ dir }) => {
  const models = await read(dir, "model,Revision\nacme/a,v2\nacme/b,\n");
  expect(models.map(({ source }) => source.revision)).toEqual(["v2", undefined]);
});

test("finds a path beside the list", async ({ dir }) => {
  writeFiles(dir, { "my model.py": "" });
  expect(await read(dir, "my model.py\nacme/a")).toMatchObject([
    { id: "my model.py", source: { kind: "script", path: join(dir, "my model.py") } },
    { id: "acme/a" },
  ]);
});

test("any separator and any notes give the clean list's plan", async ({ dir }) => {
  const ids = fc.uniqueArray(fc.stringMatching(/^[a-z]{2,6}\/[a-z0-9]{2,6}$/), { minLength: 1 });
  const separators = fc.constantFrom(",", ";", "\t", "|");
  const property = fc.asyncProperty(
    ids,
    separators,
    fc.string(),
    async (models, separator, note) => {
      const rows = models.map((id) => [id, `"${note.replaceAll('"', '""')}"`].join(separator));
      expect(await keysIn(dir, [`model${separator}note`, ...rows].join("\n"))).toEqual(models);
    },
  );
  await fc.assert(property, { seed: 1, numRuns: 60 });
});
