import { readFileSync } from "node:fs";
import { expect } from "@playwright/test";
import { test } from "./fixtures.js";
import { card, modelNames } from "./looks.js";

for (const way of ["disk", "served"] as const) {
  test.describe(way, () => {
    test("the first screen leads from a regression to its blame, and on to performance", async ({
      page,
      site,
    }) => {
      await page.goto(`${site[way]}/nightly/coverage/index.html`);
      await expect(page.getByRole("heading", { level: 1 })).toHaveText("4 of 7 judged models pass");
      const changes = card(page, "Since run run-2");
      await expect(changes).toContainText("torch-tpu: 0.2.0 → 0.3.0");
      const first = changes.locator("tbody tr").first();
      await expect(first).toContainText("regressed");
      await expect(first).toBeInViewport();

      await first.getByRole("link", { name: "acme/encoder" }).click();
      await expect(card(page, "Blame")).toContainText(
        "aten::addmm in encoder.layer.3.output.dense",
      );
      await expect(card(page, "Error by layer").locator("svg")).toContainText("encoder.layer.3");
      await expect(card(page, "Error against its limit").locator("svg circle")).toHaveCount(5);
      await expect(card(page, "History").locator("tbody tr")).toHaveText([
        /mismatch/,
        /pass/,
        /pass/,
      ]);
      await page.getByText("Reproducer: 1 file").click();
      const href = await page.getByRole("link", { name: "reproducer/run.py" }).getAttribute("href");
      expect(readFileSync(`${site.dir}/nightly/coverage/${href}`, "utf8")).toContain("reproduced");

      await page.getByRole("link", { name: "Performance of this model" }).click();
      await expect(card(page, "Mode ladder")).toContainText("from step 51");
      await expect(card(page, "Steady step")).toContainText(
        "forward float32 on 2x32 · cpu backend, not a TPU",
      );
      await expect(card(page, "All timings").locator("tbody tr")).toHaveCount(3);
      await expect(card(page, /^Memory/)).toContainText("holds between its operations");
      await expect(card(page, "Roofline").locator("svg circle")).toHaveCount(1);
    });

    test("filters, order and the open model live in the URL", async ({ page, site }) => {
      await page.goto(`${site[way]}/nightly/coverage/index.html`);
      await page.getByRole("searchbox").fill("acme");
      await page.getByLabel("Status", { exact: true }).selectOption("fail");
      await page.getByRole("button", { name: "Model", exact: true }).click();
      await page.reload();
      await expect(modelNames(page)).toHaveText(["acme/bessel", "acme/encoder"]);
      await page.getByLabel("at", { exact: true }).selectOption("medium");
      await expect(modelNames(page)).toHaveText(["acme/bessel"]);
      await modelNames(page).click();
      await page.goBack();
      await expect(page.getByRole("searchbox")).toHaveValue("acme");

      await page.goto("about:blank");
      await page.goto(
        `${site[way]}/nightly/coverage/index.html#model=acme/encoder&cell=forward/default/fuse/highest`,
      );
      await expect(
        card(page, "Cells").getByRole("heading", { name: "fuse highest" }),
      ).toBeVisible();
    });

    test("any two runs can be compared, in both reports", async ({ page, site }) => {
      await page.goto(`${site[way]}/nightly/coverage/index.html#view=compare`);
      const rows = card(page, "Changes").locator("tbody tr");
      await expect(rows.first()).toHaveText(/regressedacme\/encoder/);
      await page.getByLabel("Before").selectOption("run-1");
      await page.getByLabel("After").selectOption("run-2");
      await expect(rows.first()).toHaveText(/regressedacme\/mended/);

      await page.goto(`${site[way]}/nightly/performance/index.html#view=compare&before=run-1`);
      await expect(rows.first()).toHaveText(/regressedacme\/slow.*120 ms → 240 ms/);
    });

    test("hostile names, messages and links stay text", async ({ page, site }) => {
      const markup = '<img src=x onerror="window.hacked=1">';
      for (const place of [
        "",
        "view=fix",
        "view=compare",
        "model=evil",
        `model=${encodeURIComponent(markup)}`,
      ]) {
        await page.goto(`${site[way]}/nightly/coverage/index.html#${place}`);
        await expect(page.locator(place === "model=evil" ? "pre" : "main")).toContainText(
          "<img src=x onerror=",
        );
        await expect(page.locator("img")).toHaveCount(0);
        expect(await page.evaluate("window.hacked")).toBeUndefined();
      }
    });
  });
}

test("a cause in the fix-next list leads to its models", async ({ page, site }) => {
  await page.goto(`${site.disk}/nightly/coverage/index.html#view=fix`);
  await page.getByRole("link", { name: "aten::special_bessel_j0 is not implemented" }).click();
  await expect(modelNames(page)).toHaveText(["acme/bessel"]);
  await page.getByRole("link", { name: "Clear filters" }).click();
  await expect(modelNames(page)).toHaveCount(8);
});

test("the keyboard alone finds and opens a model", async ({ page, site }) => {
  await page.goto(`${site.disk}/nightly/coverage/index.html`);
  await page.keyboard.press("/");
  await page.keyboard.type("acme/enc");
  await expect(modelNames(page)).toHaveText(["acme/encoder"]);
  const focused = () => modelNames(page).evaluate((link) => link === document.activeElement);
  for (let presses = 0; presses < 20 && !(await focused()); presses += 1)
    await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await expect(card(page, "Blame")).toBeVisible();
  await expect(page.getByRole("main")).toBeFocused();
});
