import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { expect, test } from "@playwright/test";
import { script } from "../support/models.js";
import { Project } from "../support/project.js";
import { card, expectUsable, open } from "./looks.js";

const DIV = "op:div.no_rounding_mode";

test("a real run of a model and operators, from the list to a bug report", async ({ page }) => {
  test.setTimeout(900_000);
  const home = new Project({
    "model.py": script({ forward: "return self.linear(x) / 3" }),
    "known.json": JSON.stringify({ formatVersion: 1, failures: [] }),
  });
  const url = (params) =>
    `${pathToFileURL(home.path("tpucheck-report/coverage/index.html")).href}#${params}`;
  try {
    const flags = [
      "--modes",
      "strict,export",
      "--precisions",
      "high",
      "--known-failures",
      "known.json",
    ];
    await home.run(["check", "model.py", "op:neg", "op:mish", DIV, ...flags]);

    await open(page, url("view=operators"));
    const rows = card(page, "ATen operators").getByRole("row");
    await expect(rows.nth(1)).toContainText(/div.no_rounding_mode.*wrong.*1 model/);
    await expect(rows.nth(2)).toContainText(/mish.*missing/);
    await expect(rows.nth(3)).toContainText(/neg.*right/);
    await page.getByLabel("At some level").selectOption("wrong");
    await expect(rows).toHaveCount(2);
    await page.getByRole("link", { name: DIV }).click();
    await expect(page.getByText("nearby scalar arguments").first()).toBeVisible();

    await open(page, url("view=fix"));
    const path = await page.getByRole("link", { name: "Bug report" }).first().getAttribute("href");
    expect(readFileSync(home.path(`tpucheck-report/coverage/${path}`), "utf8")).toContain(
      "torch.div(",
    );

    await page.setViewportSize({ width: 375, height: 700 });
    for (const params of ["", "view=operators", `view=operators&model=${DIV}`, "view=fix"])
      await expectUsable(page, url(params));
  } finally {
    await home.remove();
  }
});
