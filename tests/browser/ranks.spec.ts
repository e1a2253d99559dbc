import { pathToFileURL } from "node:url";
import { expect, test } from "@playwright/test";
import { script } from "../support/models.js";
import { Project } from "../support/project.js";
import { card, expectUsable, open } from "./looks.js";

test("a real run on two ranks shows each parallelism, and each step's collectives", async ({
  page,
}) => {
  test.setTimeout(900_000);
  const home = new Project({ "model.py": script({}) });
  const url = (report, params = "") =>
    `${pathToFileURL(home.path(`tpucheck-report/${report}/index.html`)).href}#${params}`;
  try {
    const cell = ["--workloads", "train", "--modes", "strict", "--precisions", "high"];
    const ranks = ["--ranks", "2", "--parallel", "fsdp,tp"];
    const { exitCode } = await home.run(["check", "model.py", ...cell, ...ranks, "--performance"]);
    expect(exitCode).toBe(0);

    await open(page, url("coverage"));
    const counts = card(page, "How much passes");
    await expect(counts.getByRole("row", { name: "fsdp on 2 ranks" })).toContainText("1/1");
    await expect(counts.getByRole("row", { name: "tp on 2 ranks" })).toContainText("0/0");
    await open(page, url("coverage", "model=./model.py"));
    await expect(page.getByRole("main")).toContainText("--ranks 2 --parallel fsdp");

    await open(page, url("performance", "model=./model.py"));
    const rows = card(page, "Collectives of one step").getByRole("row");
    await expect(rows.nth(2)).toContainText(
      /train float32 fsdp on 2 ranks.*reduce_scatter.*4.22 kB/,
    );

    await page.setViewportSize({ width: 375, height: 700 });
    for (const report of ["coverage", "performance"])
      await expectUsable(page, url(report, "model=./model.py"));
  } finally {
    await home.remove();
  }
});
