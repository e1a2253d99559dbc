import { AxeBuilder } from "@axe-core/playwright";
import { expect } from "@playwright/test";
import { test } from "./fixtures.js";

const MAIN_PAGES = [
  "coverage/index.html#",
  "coverage/index.html#model=acme/encoder",
  "performance/index.html#",
  "performance/index.html#model=acme/slow",
];
const OTHER_PAGES = ["fix", "operators", "probes", "trend", "compare", "guide"].map(
  (view) => `coverage/index.html#view=${view}`,
);

const LOOKS = [
  {
    name: "light, on a desktop",
    colorScheme: "light",
    width: 1280,
    pages: [...MAIN_PAGES, ...OTHER_PAGES],
  },
  { name: "dark, on a phone", colorScheme: "dark", width: 375, pages: MAIN_PAGES },
] as const;

for (const { name, colorScheme, width, pages } of LOOKS) {
  test(`${name}: no serious finding, and no sideways scrolling`, async ({ page, site }) => {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    for (const path of pages) {
      await page.goto("about:blank");
      await page.goto(`${site.served}/nightly/${path}`);
      await expect(page.locator("[aria-busy], .chart:empty")).toHaveCount(0);
      const { violations } = await new AxeBuilder({ page }).setLegacyMode().analyze();
      const serious = violations.filter(
        ({ impact }) => impact === "serious" || impact === "critical",
      );
      expect(
        serious.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`)),
        path,
      ).toEqual([]);
      expect(await page.evaluate("document.documentElement.scrollWidth"), path).toBeLessThanOrEqual(
        width,
      );
    }
  });
}
