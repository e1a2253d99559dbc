import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { test as base, expect } from "@playwright/test";
import express from "express";
import { publishReports } from "../../src/publish/publish.js";
import { sampleStore } from "../support/sample-store.js";

interface Site {
  dir: string;
  /** The URL of `dir`, in each of the two ways to open a report. */
  disk: string;
  served: string;
}

export const test = base.extend<{ wellBehaved: undefined }, { site: Site }>({
  site: [
    // biome-ignore lint/correctness/noEmptyPattern: Playwright reads dependencies from the pattern
    async ({}, use) => {
      const dir = mkdtempSync(join(tmpdir(), "tpucheck-browser-"));
      const store = await sampleStore(join(dir, "data"));
      await publishReports(store, "latest", join(dir, "nightly"));
      store.close();
      const server = express().use("/some/prefix", express.static(dir)).listen(0, "127.0.0.1");
      await once(server, "listening");
      const { port } = server.address() as AddressInfo;
      await use({
        dir,
        disk: pathToFileURL(dir).href,
        served: `http://127.0.0.1:${port}/some/prefix`,
      });
      server.closeAllConnections();
      server.close();
      rmSync(dir, { recursive: true, force: true });
    },
    { scope: "worker" },
  ],

  /** Every test also fails on a script error, a blocked load or a request to anywhere else. */
  wellBehaved: [
    async ({ page, site }, use) => {
      const faults: string[] = [];
      page.on("pageerror", (error) => faults.push(error.message));
      page.on("console", (message) => {
        if (/Content Security Policy|attribute/.test(message.text())) faults.push(message.text());
      });
      page.on("request", (request) => {
        const url = request.url();
        if (![site.disk, site.served, "data:"].some((start) => url.startsWith(start)))
          faults.push(url);
      });
      await use(undefined);
      expect(faults).toEqual([]);
    },
    { auto: true },
  ],
});
