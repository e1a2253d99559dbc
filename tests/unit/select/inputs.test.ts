import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readInputs } from "../../../src/sources/inputs/read-inputs.js";
import { project } from "../../support/cli.js";

const TEXTS = [["The ferry left"], ["bread", "rise"]];
const read = (name, content) => readInputs(project({ [name]: content }).path(name));

/** One array with this dtype, whose directory entry claims `bytes`. */
function npz(dtype, bytes = 0) {
  const path = join(project().dir, "a.npz");
  const source = `import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w", zipfile.ZIP_DEFLATED) as archive:
    archive.writestr("x.npy", b"\\x93NUMPY\\1\\0\\x76\\0{'descr': '${dtype}', " + b" " * 100)
    archive.filelist[0].file_size += ${bytes}`;
  execFileSync("python3", ["-c", source, path]);
  return path;
}

test.each([
  ["a.txt", "The ferry left\nbread\trise\n"],
  ["a.TXT", "\ufeff\r\nThe ferry left  \r\n\r\nbread\trise\x1a"],
  ["a.txt", Buffer.from("\ufeffThe ferry left\rbread\trise", "utf16le")],
  ["a.txt", "The ferry left\u2028bread\trise"],
  ["a.json", '["The ferry left", ["bread", "rise"]]'],
  ["a.json", '[{"prompt": "The ferry left"}, {"premise": "bread", "hypothesis": "rise"}]'],
  ["a.jsonl", '"The ferry left"\n["bread", "rise"]\n'],
  [
    "a.jsonl",
    '{"id": "7", "Prompt": "The ferry left"}\r\n\r\n{"text": "bread", "text_pair": "rise"}',
  ],
  ["a.jsonl", '{"messages": [{"role": "user", "content": "The ferry left"}]}\n["bread", "rise"]'],
  ["a.jsonl", '{"turns": ["The ferry left", "Why?"], "score": NaN}\n["bread", "rise"]'],
  ["a.jsonl", '```jsonl\n// mine\n{"text": "The ferry left",}\n["bread", "rise"]\n```'],
  ["a.jsonl", '[\n  {"text": "The ferry left"},\n  ["bread", "rise"]\n]'],
])("%s gives its texts: %j", async (name, content) => {
  expect(await read(name, content)).toEqual(TEXTS);
});

test("a line separator within a JSON string stays in its text", async () => {
  expect(await read("a.jsonl", '{"text": "a\u2028b"}')).toEqual([["a\u2028b"]]);
});

test("tensors are left to the runner", async () => {
  expect(await read("a.json", '{"x": [[1, NaN], [true, -Infinity]]}')).toBeUndefined();
  expect(await readInputs(npz("<f4"))).toBeUndefined();
});

test.each([
  ["a.csv", "1", "must be one of .safetensors, .npz, .json, .jsonl, .txt"],
  ["a.txt", "\n \n", "holds no inputs"],
  ["a.txt", Buffer.from("fine\ncafé", "latin1"), "line 2 is not UTF-8"],
  ["a.txt", "bread\n".repeat(257), "has 257 texts"],
  ["a.txt", "b".repeat(5 << 20), "over 4 MB"],
  ["a.npz", "\x80\x04.", "not a whole archive"],
  ["a.safetensors", "cut short", "not a valid safetensors file"],
  ["a.json", "{\n", "line 2 is not valid JSON"],
  ["a.json", '{"text": "a"}\n{"text": "b"}', "a .jsonl file has one record"],
  ["a.json", '{"x": [[1]], "x": [[2]]}', "gives x twice"],
  ["a.json", "[[1, 2]]", "item 1 must be a text"],
  ["a.json", '{"x": [[1, 2], [1]]}', "rows of equal length"],
  ["a.json", '{"x": [null]}', "must be numbers"],
  ["a.jsonl", '"a"\n{"title": "a", "body": "b"}', "line 2 has no text under"],
  ["a.jsonl", '"a"\n\n{"text": }', "line 3 is not valid JSON"],
])("a wrong %s is refused, case %#", async (name, content, message) => {
  await expect(read(name, content)).rejects.toMatchObject({
    name: "UsageError",
    message: expect.stringContaining(message),
  });
});

test("an archive of pickles is refused", async () => {
  await expect(readInputs(npz("|O"))).rejects.toThrow("x.npy is not an array of numbers");
});

test("one that unpacks past the limit is exit 2, before any work", async () => {
  const user = project({ "m.py": "" });
  const { exitCode, stderr } = await user.run(["check", "m.py", "--inputs", npz("<f4", 3e9)]);
  expect([exitCode, stderr]).toEqual([2, expect.stringContaining("it unpacks to over")]);
  expect(existsSync(user.path(".tpucheck/store.sqlite"))).toBe(false);
});
