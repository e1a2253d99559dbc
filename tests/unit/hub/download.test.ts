import { createHash } from "node:crypto";
import { readFileSync, readlinkSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, vi } from "vitest";
import { materialize } from "../../../src/sources/hub/materialize.js";
import {
  CONFIG,
  fetchModel,
  filesIn,
  PLAIN_MODEL,
  problem,
  settingsWith,
  specOf,
  test,
  writeFiles,
} from "../../support/hub-world.js";
import { MOCK_TOKEN, MockHub, safetensors } from "../../support/mock-hub.js";

const WEIGHTS = safetensors(100_000);
const MODEL = { "config.json": CONFIG, "model.safetensors": WEIGHTS };
const sha256 = (data) => createHash("sha256").update(data).digest("hex");
const weightsIn = ({ location }, name = "model.safetensors") =>
  sha256(readFileSync(join(location, name)));

function cutOff(response, data, bytes) {
  response.writeHead(200, { "content-length": data.length });
  response.write(data.subarray(0, bytes), () => response.destroy());
  return true;
}

test.for([false, true])(
  "fills the standard cache layout (mirror: %s)",
  async (isMirror, { hub, dir }) => {
    hub.isMirror = isMirror;
    const commit = hub.add("acme/m", MODEL);
    const repo = join(dir, "hub/models--acme--m");

    const model = await fetchModel("acme/m");

    const location = join(repo, "snapshots", commit);
    expect(model).toMatchObject({ kind: "folder", location, revision: commit, weights: "trained" });
    expect(readlinkSync(join(location, "model.safetensors"))).toBe(
      `../../blobs/${sha256(WEIGHTS)}`,
    );
    expect(weightsIn(model)).toBe(sha256(WEIGHTS));
    expect(readFileSync(join(repo, "refs/main"), "utf8")).toBe(commit);
  },
);

test("fetches the missing shard after a download that was cut off", async ({ hub }) => {
  const second = safetensors(1000, "F32", 2);
  hub.add("acme/m", {
    "config.json": CONFIG,
    "model.safetensors.index.json": { weight_map: { a: "1.safetensors", b: "2.safetensors" } },
    "1.safetensors": WEIGHTS,
    "2.safetensors": second,
  });
  hub.intercept = ({ url }, response) =>
    url.pathname.endsWith("/2.safetensors") && cutOff(response, second, 100);
  await expect(fetchModel("acme/m")).rejects.toMatchObject(
    problem("error", "download", /2.safetensors was cut off/),
  );

  vi.stubEnv("HF_HUB_OFFLINE", "1");
  await expect(fetchModel("acme/m")).rejects.toMatchObject(problem("error", "download", /OFFLINE/));

  vi.stubEnv("HF_HUB_OFFLINE", "");
  hub.intercept = () => false;
  hub.requests.length = 0;
  expect(weightsIn(await fetchModel("acme/m"), "2.safetensors")).toBe(sha256(second));
  expect(hub.filesRequested()).toEqual(["2.safetensors"]);
});

test.for([true, false])("resumes after one cut (ranges: %s)", async (honoursRanges, { hub }) => {
  hub.add("acme/m", MODEL);
  hub.honoursRanges = honoursRanges;
  let cuts = 0;
  hub.intercept = ({ url, range }, response) =>
    url.pathname.endsWith(".safetensors") &&
    !range &&
    cuts++ === 0 &&
    cutOff(response, WEIGHTS, 300_000);

  expect(weightsIn(await fetchModel("acme/m"))).toBe(sha256(WEIGHTS));
  expect(cuts).toBeGreaterThan(0);
});

test.for(["model.safetensors", "config.json"])(
  "keeps no %s with a flipped byte",
  async (name, { hub, dir }) => {
    const commit = hub.add("acme/m", MODEL);
    const damaged = Buffer.from(hub.repo("acme/m").trees.get(commit).get(name));
    damaged[damaged.length - 4] ^= 1;
    hub.intercept = ({ url, range }, response) =>
      url.pathname.endsWith(name) && !range && !!response.end(damaged);

    await expect(fetchModel("acme/m")).rejects.toMatchObject(
      problem("error", "download", /checksum/),
    );

    const kept = filesIn(join(dir, "hub")).map((path) =>
      sha256(readFileSync(join(dir, "hub", path))),
    );
    expect(kept).not.toContain(sha256(damaged));
    hub.intercept = () => false;
    expect(weightsIn(await fetchModel("acme/m"))).toBe(sha256(WEIGHTS));
  },
);

test("replaces a cached blob that was truncated", async ({ hub, dir }) => {
  hub.add("acme/m", MODEL);
  await fetchModel("acme/m");
  writeFiles(join(dir, "hub/models--acme--m/blobs"), { [sha256(WEIGHTS)]: "short" });

  expect(weightsIn(await fetchModel("acme/m"))).toBe(sha256(WEIGHTS));
});

test("does not download unchanged weights again for a new commit", async ({ hub }) => {
  hub.add("acme/m", MODEL);
  await fetchModel("acme/m");
  const commit = hub.commit("acme/m", { ...MODEL, "config.json": { ...CONFIG, layers: 2 } });
  hub.requests.length = 0;

  expect((await fetchModel("acme/m")).revision).toBe(commit);
  const whole = hub.requests.filter(
    ({ url, range }) => url.pathname.includes("/resolve/") && !range,
  );
  expect(whole.map(({ url }) => url.pathname)).toEqual([`/acme/m/resolve/${commit}/config.json`]);
});

test("outlasts a passing server error", async ({ hub }) => {
  hub.add("acme/m", MODEL);
  hub.intercept = (_, response) => hub.requests.length === 1 && !!response.writeHead(503).end();

  expect(weightsIn(await fetchModel("acme/m"))).toBe(sha256(WEIGHTS));
});

test("reports a login page as a failed download", async ({ hub }) => {
  hub.intercept = (_, response) => !!response.end("<html>Sign in</html>");

  await expect(fetchModel("acme/m")).rejects.toMatchObject(
    problem("error", "download", /not the Hub's/),
  );
});

test("refuses a listing whose path leaves the snapshot", async ({ hub, dir }) => {
  hub.add("acme/m", { ...MODEL, "../../../../vocab.txt": "x" });

  await expect(fetchModel("acme/m")).rejects.toMatchObject(
    problem("error", "download", /not the Hub's/),
  );
  expect(filesIn(dir)).toEqual([]);
});

test("an abort ends a stalled download, with its reason and no litter", async ({ hub, dir }) => {
  hub.add("acme/m", MODEL);
  const controller = new AbortController();
  const reason = new Error("stopped");
  hub.intercept = ({ url, range }, response) => {
    if (!url.pathname.endsWith(".safetensors") || range) return false;
    response.write(WEIGHTS.subarray(0, 200_000));
    return true;
  };
  const onProgress = (detail) => detail.startsWith("model.safetensors") && controller.abort(reason);

  const fetching = materialize(specOf("acme/m"), settingsWith(), {
    signal: controller.signal,
    onProgress,
  });

  await expect(fetching).rejects.toBe(reason);
  expect(filesIn(dir).filter((path) => /partial|locks/.test(path))).toEqual([]);
});

test("sends the token to the Hub, and not to the host that it redirects to", async ({ hub }) => {
  const cdn = await MockHub.start();
  onTestFinished(() => cdn.close());
  for (const server of [hub, cdn]) server.add("acme/m", MODEL);
  hub.intercept = ({ url }, response) =>
    url.pathname.includes("/resolve/") &&
    !!response.writeHead(302, { location: cdn.url + url.pathname }).end();
  vi.stubEnv("HF_TOKEN", MOCK_TOKEN);

  await fetchModel("acme/m");

  const tokensAt = (server) => [...new Set(server.requests.map((each) => each.authorization))];
  expect(tokensAt(hub)).toEqual([`Bearer ${MOCK_TOKEN}`]);
  expect(tokensAt(cdn)).toEqual([undefined]);
});

test("uses the saved token", async ({ hub, dir }) => {
  hub.add("acme/m", PLAIN_MODEL, { gated: "files" });
  writeFiles(dir, { token: `${MOCK_TOKEN}\n` });

  expect((await fetchModel("acme/m")).kind).toBe("folder");
});

test.for(["hf_secret", "hf_secret\nmore"])(
  "keeps the bad token %j out of the message",
  async (token, { hub }) => {
    hub.add("acme/m", PLAIN_MODEL);
    vi.stubEnv("HF_TOKEN", token);

    const error = await fetchModel("acme/m").catch((thrown) => thrown);

    expect(error.outcome.status).toBe("error");
    expect(error.message).toContain("HF_TOKEN");
    expect(error.message).not.toContain("secret");
  },
);

test("offline, takes another client's snapshot only if it is complete", async ({ hub, dir }) => {
  const commit = "a".repeat(40);
  const repo = writeFiles(join(dir, "hub/models--acme--m"), { "refs/main": commit });
  const location = writeFiles(join(repo, "snapshots", commit), PLAIN_MODEL);
  vi.stubEnv("HF_HUB_OFFLINE", "1");

  expect(await fetchModel("acme/m")).toMatchObject({ kind: "folder", location });

  rmSync(join(location, "model.safetensors"));
  await expect(fetchModel("acme/m")).rejects.toMatchObject(problem("error", "download", /partial/));
  expect(hub.requests).toEqual([]);
});
