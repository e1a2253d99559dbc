import { test } from "./fixtures.js";
import { expectUsable } from "./looks.js";

const PAGES = [
  ...["", "model=acme/encoder"].map((place) => `coverage/index.html#${place}`),
  ...["fix", "operators", "probes", "trend", "compare", "guide"].map(
    (view) => `coverage/index.html#view=${view}`,
  ),
  ...["", "model=acme/slow", "view=compare"].map((place) => `performance/index.html#${place}`),
];

const LOOKS = [
  { name: "light, on a desktop", colorScheme: "light", width: 1280 },
  { name: "dark, on a phone", colorScheme: "dark", width: 375 },
] as const;

for (const { name, colorScheme, width } of LOOKS) {
  test(`${name}: every page is whole, and works by keyboard`, async ({ page, site }) => {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    for (const path of PAGES) await expectUsable(page, `${site.served}/nightly/${path}`);
  });
}
