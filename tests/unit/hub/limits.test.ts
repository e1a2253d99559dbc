// The Hub's quotas and logins.
import { join } from "node:path";
import { expect } from "vitest";
import { DEFAULT_SETTINGS } from "../../../src/protocol/job.js";
import { Pool } from "../../../src/queue/pool.js";
import { Store } from "../../../src/store/store.js";
import { coordinate, createRun } from "../../../src/sweep/coordinator.js";
import {
  fetchModel,
  PLAIN_MODEL,
  problem,
  QUIET,
  select,
  test,
  writeFiles,
} from "../../support/hub-world.js";
import { CONDITIONS } from "../../support/sample-runs.js";
import { resultFor } from "../../support/scripted-checker.js";

test("a long list starts with no look-up, and each job finds its model's present name", async ({
  hub,
  dir,
}) => {
  const names = Array.from({ length: 5000 }, (_, index) => `acme/m${index}`);
  const models = await select({ list: join(writeFiles(dir, { list: names.join("\n") }), "list") });
  expect([models.length, hub.requests.length]).toEqual([5000, 0]);

  for (const name of names.slice(0, 3)) hub.add(name, PLAIN_MODEL, { downloads: 7 });
  hub.rename("acme/m0", "acme/new");
  hub.rename("acme/m1", "acme/m2");
  const store = Store.open(join(dir, "data"));
  const plan = { models: models.slice(0, 3), settings: DEFAULT_SETTINGS, selection: "list" };
  const { id } = createRun(store, plan, CONDITIONS);
  const run = async (job) => ({ ...resultFor(job), ...(await fetchModel(job.subject)).listing });
  const checker = { conditions: CONDITIONS, concurrency: 1, run };
  const queue = new Pool(async () => checker);
  const outcome = await coordinate(id, { store, queue, known: [], signal: QUIET.signal });
  expect(outcome.run.state).toBe("complete");
  expect([...store.results(id)]).toMatchObject(
    ["acme/new", "acme/m1", "acme/m2"].map((key) => ({ id: key, key, downloads: 7 })),
  );
  store.close();
});

test("a saved login that has expired is put aside, with one notice", async ({ hub, dir }) => {
  hub.add("acme/a", PLAIN_MODEL);
  writeFiles(dir, { token: "hf_oauth_of_last_month" });
  const lines = [];
  const [model] = await select({ models: ["acme/a"] }, lines);
  expect(lines).toEqual([expect.stringContaining("login has expired")]);
  expect((await fetchModel(model)).kind).toBe("folder");
});

test("a download allowance that is used up is named, and is no fault of the model", async ({
  hub,
}) => {
  hub.add("acme/a", PLAIN_MODEL);
  hub.intercept = ({ url }, response) =>
    url.pathname.includes("/resolve/") &&
    Boolean(response.writeHead(402, { "x-error-code": "EgressLimitReached" }).end());
  await expect(fetchModel("acme/a")).rejects.toMatchObject(
    problem("error", "download", /used up its downloads/),
  );
});
