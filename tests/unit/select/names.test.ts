import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { parseHubUrl } from "../../../src/sources/select/hub-name.js";
import {
  fetchModel,
  keysOf,
  PLAIN_MODEL,
  problem,
  select,
  test,
  usageError,
  writeFiles,
} from "../../support/hub-world.js";
import { MOCK_TOKEN } from "../../support/mock-hub.js";

function workIn(folder) {
  const before = process.cwd();
  process.chdir(folder);
  onTestFinished(() => process.chdir(before));
}

test.for([
  ["https://huggingface.co/acme/m", "acme/m", undefined],
  ["hf.co/acme/m/?library=transformers#top", "acme/m", undefined],
  ["https://huggingface.co/acme/m.git", "acme/m", undefined],
  ["https://huggingface.co/acme/m/discussions/3", "acme/m", undefined],
  ["https://huggingface.co/acme/m/blob/v2/config.json", "acme/m", "v2"],
  ["https://huggingface.co/acme/m/tree/refs%2Fpr%2F1", "acme/m", "refs/pr/1"],
  ["https://huggingface.co/gpt2/tree/main", "gpt2", "main"],
  ["hf://acme/m@v2", "acme/m", "v2"],
])("reads the address %s", ([url, repo, revision]) => {
  expect(parseHubUrl(url)).toEqual({ repo, revision });
});

test.for([
  ["", /empty/],
  ["acme/m/extra", /not a Hub id/],
  ["acme/a b\nc", /not a Hub id/],
  ["acme/a--b", /not a Hub id/],
  ["acme/m@", /not a Hub id/],
  ["acme/m@../x", /not a Hub id/],
  ["./absent", /no such file or folder: "\.\/absent"/],
  ["absent.py", /no such file or folder/],
  ["absent.py:build", /no such file: "absent.py"/],
  ["package.json", /--list/],
  ["https://huggingface.co/datasets/acme/d", /not the address of a model/],
  [
    "https://me:secret@example.invalid/acme/m",
    /"https:\/\/example.invalid\/acme\/m" is not on the Hub/,
  ],
  ["arch:whispr", /did you mean arch:whisper\?/],
])("refuses %j before asking the Hub", async ([text, message], { hub }) => {
  await expect(select({ models: ["acme/m", text] })).rejects.toMatchObject(usageError(message));
  expect(hub.requests).toEqual([]);
});

test("accepts an architecture that only another transformers knows", async () => {
  expect(await keysOf({ models: ["arch:BERT"] })).toEqual(["arch:bert"]);
  expect(await keysOf({ models: ["arch:bert9"], anyArchitecture: true })).toEqual(["arch:bert9"]);
});

test("names a function, and timm's and torchvision's models", async ({ hub }) => {
  hub.add("timm/resnet18.a1_in1k", PLAIN_MODEL);
  const models = ["lab.nets:small", "TIMM:resnet18", "timm:resnet18.a1_in1k", "torchvision:vgg11"];
  expect((await select({ models })).map(({ key, source }) => [key, source.kind])).toEqual([
    ["lab.nets:small", "script"],
    ["timm:resnet18", "arch"],
    ["timm/resnet18.a1_in1k", "hub"],
    ["torchvision:vgg11", "arch"],
  ]);
});

test("gives all spellings of a Hub model one key, and pins its commit", async ({ hub }) => {
  const commit = hub.add("m", PLAIN_MODEL, { downloads: 7 });
  hub.rename("m", "Acme/M");

  const models = await select({
    models: ["m", "acme/m@main", `Acme/M@${commit}`, `${hub.url}/Acme/M`],
  });

  const source = { repo: "Acme/M", revision: commit };
  expect(models).toMatchObject([{ id: "Acme/M", key: "Acme/M", downloads: 7, source }]);
});

test("keeps the key across revisions, and refuses two in one run", async ({ hub }) => {
  hub.add("acme/m", PLAIN_MODEL);
  const revision = hub.commit("acme/m", PLAIN_MODEL, "v2");

  expect(await select({ models: ["acme/m@v2"] })).toMatchObject([
    { key: "acme/m", source: { revision } },
  ]);
  await expect(select({ models: ["acme/m", "acme/m@v2"] })).rejects.toMatchObject(
    usageError(/two revisions, main and v2/),
  );
});

test("keys a local model by its place in the working directory", async ({ dir }) => {
  writeFiles(dir, { "work/m.py": "", "work/acme/m/config.json": {}, "outside.py": "" });
  symlinkSync("m.py", join(dir, "work/link.py"));
  workIn(join(dir, "work"));

  const models = await select({
    models: ["m.py", "./m.py", join(dir, "work/m.py"), "link.py", "acme/m/", "../outside.py"],
  });

  expect(models).toEqual([
    { id: "m.py", key: "./m.py", source: { kind: "script", path: join(dir, "work/m.py") } },
    { id: "acme/m/", key: "./acme/m", source: { kind: "folder", path: join(dir, "work/acme/m") } },
    expect.objectContaining({ key: join(dir, "outside.py") }),
  ]);
});

test.for([false, true])(
  "a missing model is bad usage if typed, a skip if listed (mirror: %s)",
  async (isMirror, { hub, dir }) => {
    hub.isMirror = isMirror;
    hub.add("acme/m", PLAIN_MODEL);
    for (const name of ["acme/typo", "acme/m@typo"]) {
      await expect(select({ models: [name] })).rejects.toMatchObject(usageError(new RegExp(name)));

      const [model] = await select({ list: join(writeFiles(dir, { list: name }), "list") });
      await expect(fetchModel(model)).rejects.toMatchObject(problem("skip", "not-found", /./));
    }
  },
);

test.for(["files", "all"])(
  "a renamed model with %s gated is one model, under its new name",
  async (gated, { hub }) => {
    hub.add("acme/old", PLAIN_MODEL, { gated });
    hub.rename("acme/old", "acme/new");
    const both = { models: ["acme/old", "acme/new"] };

    const anonymous = await select(both);
    expect(anonymous).toMatchObject([{ id: "acme/new" }]);
    await expect(fetchModel(anonymous[0])).rejects.toMatchObject(
      problem("skip", "gated", /HF_TOKEN/),
    );

    vi.stubEnv("HF_TOKEN", MOCK_TOKEN);
    const authorised = await select(both);
    expect(authorised).toMatchObject([{ id: "acme/new" }]);
    expect((await fetchModel(authorised[0])).location).toContain("models--acme--new");
  },
);

test("a rejected token is the environment's fault, not a misspelt id", async ({ hub }) => {
  hub.add("acme/m", PLAIN_MODEL);
  vi.stubEnv("HF_TOKEN", "hf_expired");

  await expect(select({ models: ["acme/m"] })).rejects.toMatchObject({ name: "EnvironmentError" });
});

test("with the Hub down, a cached model keeps its key and runs, and others are no usage error", async ({
  hub,
}) => {
  const revision = hub.add("old", PLAIN_MODEL);
  hub.rename("old", "acme/new");
  await fetchModel((await select({ models: ["old"] }))[0]);
  hub.intercept = (_, response) => !!response.destroy();

  const models = await select({ models: ["old", "acme/new", "acme/uncached"] });

  expect(models.map(({ key }) => key)).toEqual(["acme/new", "acme/uncached"]);
  expect(await fetchModel(models[0])).toMatchObject({ kind: "folder", revision });
});

test("selects the smoke suite by default, whatever folders are about", async ({ dir }) => {
  workIn(writeFiles(dir, { "openai/whisper-tiny/config.json": {} }));

  const smoke = await keysOf({});

  expect(smoke).toHaveLength(4);
  expect(smoke).toContain("openai/whisper-tiny");
  expect(await keysOf({ suite: "popular" })).toEqual(expect.arrayContaining(smoke));
});

test.for([
  [{ suite: "../smoke" }, /unknown suite.*popular, smoke/],
  [{ top: 0 }, /--top takes/],
  [{ task: "fill-mask" }, /need --top/],
  [{ shard: "0/2" }, /--shard takes/],
  [{ shard: "3/2" }, /--shard takes/],
  [{ shard: "half" }, /--shard takes/],
])("refuses %j", async ([options, message]) => {
  await expect(select(options)).rejects.toMatchObject(usageError(message));
});

test("shards cover a selection once, and hold when it changes", async () => {
  const suite = "architectures";
  const all = await keysOf({ suite });
  const shards = await Promise.all(["1/3", "2/3", "3/3"].map((shard) => keysOf({ suite, shard })));

  expect(shards.flat().sort()).toEqual(all.toSorted());
  for (const shard of shards) expect(shard.length).toBeGreaterThan(all.length / 4);
  const fewer = all.slice(7).reverse();
  expect(await keysOf({ models: fewer, shard: "2/3" })).toEqual(
    fewer.filter((key) => shards[1].includes(key)),
  );
});

test("an operator may be named as PyTorch's users and its messages name it", async () => {
  const models = ["op:add", "op:torch.add", "op:aten::add", "op:gelu", "op:div.floor_rounding"];
  expect(await keysOf({ models })).toEqual([
    "op:add",
    "op:nn.functional.gelu",
    "op:div.floor_rounding",
  ]);
  await expect(select({ models: ["op:div"] })).rejects.toThrow(/several entries.*op:div\./);
  await expect(select({ models: ["op:sofmax"] })).rejects.toThrow(/op:softmax/);
});
