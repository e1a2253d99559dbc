import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { expect, onTestFinished } from "vitest";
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

test("the Hub is reached through HTTP_PROXY, unless NO_PROXY names it", async ({ hub }) => {
  hub.add("acme/m", {});
  const tunnels = [];
  const proxy = createServer().on("connect", ({ url }, client) => {
    tunnels.push(url);
    client.on("error", () => {}).write("HTTP/1.1 200 OK\r\n\r\n");
    client.pipe(connect(Number(new URL(hub.url).port), "127.0.0.1")).pipe(client);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close());
  const http_proxy = `http://127.0.0.1:${proxy.address().port}`;
  const list = (no_proxy) =>
    project().run(["run", "acme/m", "--dry-run"], { http_proxy, no_proxy });

  expect([(await list("127.0.0.1")).stdout, tunnels]).toEqual(["acme/m\n", []]);
  expect([(await list("")).stdout, tunnels]).toEqual(["acme/m\n", [new URL(hub.url).host]]);
});

test.for(["acme/typo", "acme/two words", "./absent.py"])(
  "%s is exit 2, with one line that names it",
  async (model) => {
    const { exitCode, stdout, stderr } = await project().run(["check", model]);

    expect(stderr.trimEnd().split("\n")).toEqual([expect.stringContaining(model)]);
    expect([exitCode, stdout]).toEqual([2, ""]);
  },
);
