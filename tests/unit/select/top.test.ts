import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { filesIn, keysOf, select, test, usageError } from "../../support/hub-world.js";
import { MOCK_TOKEN, MockHub } from "../../support/mock-hub.js";

function addRanked(hub, count) {
  const names = Array.from({ length: count }, (_, rank) => `acme/m${rank}`);
  for (const [rank, name] of [...names.entries()].reverse())
    hub.add(name, {}, { downloads: 10 * (count - rank) });
  return names;
}

const isSecondPage = ({ url }) => url.searchParams.get("cursor") === "500";

test.for([{ ratelimit: '"api";r=0;t=1' }, { "retry-after": "1" }])(
  "waits out a 429 with %j and asks for that page again",
  async (headers, { hub }) => {
    const names = addRanked(hub, 700);
    const times = [];
    hub.intercept = (request, response) =>
      isSecondPage(request) &&
      times.push(performance.now()) === 1 &&
      !!response.writeHead(429, headers).end();

    expect(await keysOf({ top: 600 })).toEqual(names.slice(0, 600));
    expect(hub.requests).toHaveLength(3);
    expect(times[1] - times[0]).toBeGreaterThan(990);
  },
);

test.for(["kept", "changed"])(
  "lists a model once that is renamed between pages, its database id %s",
  async (id, { hub }) => {
    const names = addRanked(hub, 700);
    hub.intercept = (request) => {
      if (!isSecondPage(request)) return false;
      // A newcomer pushes the last model of the first page onto the second.
      hub.add("acme/newcomer", {}, { downloads: 1e9 });
      hub.rename("acme/m499", "acme/renamed");
      if (id === "changed") hub.repo("acme/renamed").databaseId = "other";
      return false;
    };

    expect(await keysOf({ top: 600 })).toEqual(names.slice(0, 600).with(499, "acme/renamed"));
  },
);

test("keeps a clone, which shares its original's commit", async ({ hub }) => {
  const names = addRanked(hub, 2);
  const { trees, branches } = hub.repo(names[0]);
  Object.assign(hub.repo(names[1]), { trees, branches });

  expect(await keysOf({ top: 2 })).toEqual(names);
});

test("filters by task and library", async ({ hub }) => {
  hub.add("acme/a", {}, { task: "fill-mask", library: "transformers" });
  hub.add("acme/b", {}, { task: "fill-mask", library: "timm" });
  hub.add("acme/c", {}, { task: "translation", library: "timm" });

  expect(await keysOf({ top: 5, task: "fill-mask", library: "timm" })).toEqual(["acme/b"]);
  await expect(select({ top: 5, task: "fil-mask" })).rejects.toMatchObject(usageError(/fil-mask/));
});

test("saves a dated list that repeats the selection after the Hub has moved on", async ({
  hub,
  dir,
}) => {
  addRanked(hub, 5);
  await select({ top: 3, dryRun: true });
  expect(filesIn(dir)).toEqual([]);

  const lines = [];
  const first = await select({ top: 3 }, lines);
  const [saved] = filesIn(dir);
  expect(saved).toMatch(/^data\/lists\/top-3-\d{4}-\d\d-\d\dT.*\.json$/);
  expect(lines.join()).toContain(`--list ${join(dir, saved)}`);

  hub.commit("acme/m0", {});
  hub.requests.length = 0;
  const pins = (models) =>
    models.map(({ key, downloads, source }) => [key, downloads, source.revision]);
  expect(pins(await select({ list: join(dir, saved) }))).toEqual(pins(first));
  expect(hub.requests).toEqual([]);
});

test("points to --list where the Hub has no listing", async ({ hub }) => {
  hub.isMirror = true;
  await expect(select({ top: 3 })).rejects.toThrow(/no model listing.*--list/);
});

test("stops a listing that goes round in a circle", async ({ hub }) => {
  addRanked(hub, 700);
  hub.intercept = ({ url }) => !!url.searchParams.delete("cursor");
  await expect(select({ top: 600 })).rejects.toThrow(/repeats itself/);
});

test("refuses a listing that is not ranked by downloads", async ({ hub }) => {
  addRanked(hub, 5);
  hub.intercept = ({ url }) => !!url.searchParams.delete("sort");
  await expect(select({ top: 3 })).rejects.toThrow(/does not rank by downloads/);
});

test("follows a next page on another host without the token", async ({ hub }) => {
  const other = await MockHub.start();
  onTestFinished(() => other.close());
  other.add("acme/m", {});
  const link = `<${other.url}/api/models?limit=5>; rel="next"`;
  hub.intercept = (_, response) => !!response.writeHead(200, { link }).end("[]");
  vi.stubEnv("HF_TOKEN", MOCK_TOKEN);

  expect(await keysOf({ top: 1 })).toEqual(["acme/m"]);
  expect(other.requests.map(({ authorization }) => authorization)).toEqual([undefined]);
});
