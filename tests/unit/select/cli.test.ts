import { expect } from "vitest";
import { project } from "../../support/cli.js";
import { test } from "../../support/hub-world.js";

test("--top 5000 --dry-run lists each model once, through a 429 and a rename", async ({ hub }) => {
  const names = Array.from({ length: 5200 }, (_, rank) => `acme/m${rank}`);
  for (const [rank, name] of names.entries()) hub.add(name, {}, { downloads: 10_000 - rank });
  hub.intercept = (_, response) => {
    if (hub.requests.length !== 2) return false;
    // While the client waits, a newcomer pushes a renamed model from page 1 onto page 2.
    hub.add("acme/newcomer", {}, { downloads: 20_000 });
    hub.rename("acme/m499", "acme/renamed");
    response.writeHead(429, { ratelimit: '"api";r=0;t=1' }).end();
    return true;
  };

  const { exitCode, stdout, stderr } = await project().run(["run", "--top", "5000", "--dry-run"]);

  expect(stderr).toContain("rate limit");
  expect(stdout.split("\n")).toEqual([...names.slice(0, 5000).with(499, "acme/renamed"), ""]);
  expect(exitCode).toBe(0);
});

test.for(["acme/typo", "acme/two words", "./absent.py"])(
  "%s is exit 2, with one line that names it",
  async (model) => {
    const { exitCode, stdout, stderr } = await project().run(["check", model]);

    expect(stderr.trimEnd().split("\n")).toEqual([expect.stringContaining(model)]);
    expect([exitCode, stdout]).toEqual([2, ""]);
  },
);
