import { AxeBuilder } from "@axe-core/playwright";
import { expect, type Page } from "@playwright/test";

export const card = (page: Page, name: string | RegExp) =>
  page.getByRole("region", { name, exact: true });
export const modelNames = (page: Page) => card(page, "Models").locator("td.name > a");

export async function open(page: Page, url: string) {
  await page.goto("about:blank");
  await page.goto(url);
  await expect(page.locator("[aria-busy], .chart:empty")).toHaveCount(0);
}

/** Labels that stick out of their chart, and on a desktop, tables that stick out of their card. */
function clipped() {
  const outside = [...document.querySelectorAll("svg text")].filter((label) => {
    const [own, chart] = [label, label.closest("svg")].map((each) => each.getBoundingClientRect());
    return own.left < chart.left - 1 || own.right > chart.right + 1;
  });
  const scrolling = [...document.querySelectorAll(".scroller")].filter(
    (table) => innerWidth > 1000 && table.scrollWidth > table.clientWidth + 1,
  );
  return [...outside, ...scrolling].map((each) => each.textContent.slice(0, 60));
}

/** Tab reaches every control that can be seen, and shows where it is. */
async function unreachable(page: Page) {
  const controls = page.locator("a[href], button, select, input, summary").locator("visible=true");
  await page.evaluate(() => {
    addEventListener("focusin", ({ target }) => {
      if (getComputedStyle(target).outlineStyle !== "none") target.dataset.reached = "";
    });
  });
  const stops = (await controls.count()) + (await page.locator(".scroller").count());
  for (let presses = 0; presses <= stops + 1; presses += 1) await page.keyboard.press("Tab");
  return controls.and(page.locator(":not([data-reached])")).allTextContents();
}

export async function expectUsable(page: Page, url: string) {
  await open(page, url);
  const { violations } = await new AxeBuilder({ page }).setLegacyMode().analyze();
  const serious = violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html}`));
  const excess = await page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
  expect
    .soft(
      {
        serious,
        sideways: excess > 0,
        clipped: await page.evaluate(clipped),
        unreachable: await unreachable(page),
      },
      url,
    )
    .toEqual({ serious: [], sideways: false, clipped: [], unreachable: [] });
}
