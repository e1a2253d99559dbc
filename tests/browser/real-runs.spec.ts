import { readdirSync, rmSync } from "node:fs";
import { expect } from "@playwright/test";
import { Project } from "../support/project.js";
import { RedisServer } from "../support/redis-server.js";
import { card, expectUsable, modelNames, open } from "./looks.js";
import { test } from "./nights.js";

const SHIFTING = "model=./nets/shifting.py";

async function download(page, path) {
  const downloading = page.waitForEvent("download");
  await page.getByRole("link", { name: "Download the reproducer" }).click();
  expect((await downloading).suggestedFilename()).toBe("reproducer.tar.gz");
  await (await downloading).saveAs(path);
}

test.describe("coverage", () => {
  test("a reproducer is one archive, which runs when it is unpacked elsewhere", async ({
    page,
    nights,
  }) => {
    await open(page, nights.url("last/coverage", SHIFTING));
    const elsewhere = new Project();
    await download(page, elsewhere.path("a.tar.gz"));
    await elsewhere.spawn("tar", ["-xf", "a.tar.gz"]).ended;
    const { exitCode, stdout } = await elsewhere.run(["reproduce", "reproducer"]);
    await elsewhere.remove();
    expect([exitCode, stdout]).toEqual([
      1,
      expect.stringMatching(/^Reproduced: Result is off by 5.0e-01/),
    ]);
    await expect(page.locator('a[download="true"]')).toHaveCount(0);
  });

  test("a cell's command runs that cell, as the run did, and writes elsewhere", async ({
    page,
    nights,
  }) => {
    await open(page, nights.url("last/coverage", SHIFTING));
    const command = await card(page, "Cells").locator(".command code").innerText();
    expect(command).toContain(`--python ${nights.python}`);
    const [runs, entries] = [(await nights.run(["runs"])).stdout, readdirSync(nights.dir)];
    expect((await nights.shell(command)).exitCode).toBe(1);

    const [before, again] = ["last", `tpucheck-again/${nights.ids.last}`].map(
      (out) => nights.reports(out).coverage,
    );
    expect(again.run.conditions).toEqual(before.run.conditions);
    expect(again.models[0].cells).toMatchObject([
      { precision: "highest", error: before.models[1].cells[1].error },
    ]);
    expect(readdirSync(nights.dir).filter((name) => !entries.includes(name))).toEqual([
      "tpucheck-again",
    ]);
    expect((await nights.run(["runs"])).stdout).toBe(runs);
  });

  test("a model that still fails is not fixed, and Compare runs from old to new", async ({
    page,
    nights,
  }) => {
    const { first, last } = nights.ids;
    await open(page, nights.url("last/coverage", `view=compare&before=${last}&after=${first}`));
    await expect(page.getByLabel("Before")).toHaveValue(first);
    await expect(card(page, "Changes")).toContainText(
      "2 models still failing. 1 cell fixed, 3 cells still failing",
    );
    await expect(page.getByRole("row", { name: "shifting" })).toContainText(
      /^still failing|still failing.*→ pass/,
    );
    await open(page, nights.url("last/coverage", SHIFTING));
    await expect(card(page, /^Since run/)).toContainText(
      "strict at medium: fail (mismatch) → pass",
    );
  });

  test("an interrupted night is partial in the trend, out of what was planned", async ({
    page,
    nights,
  }) => {
    await open(page, nights.url("last/coverage", "view=trend"));
    await expect(page.locator("svg title", { hasText: "partial" })).toHaveText(
      /1 of 3 planned pass/,
    );
    await expect(page.getByRole("row", { name: "partial" })).toContainText("33.3% 1/3");
  });

  test("the reason and the cell filter together", async ({ page, nights }) => {
    for (const [filter, models] of Object.entries({
      "reason=mismatch&precision=highest": ["nets/shifting.py", "mixed.py"],
      "reason=mismatch&precision=medium": [],
      "reason=runtime-error&precision=medium": ["mixed.py"],
      "reason=runtime-error&precision=highest": [],
    })) {
      await open(page, nights.url("last/coverage", filter));
      await expect(modelNames(page), filter).toHaveText(models);
    }
  });

  test("advice names the level at which the model fails", async ({ page, nights }) => {
    await open(page, nights.url("last/coverage", SHIFTING));
    await expect(card(page, "Precision advice")).toContainText(
      "At highest it fails, with mismatch",
    );
  });

  test("a cause's link holds on another night, and an operator leads to its models", async ({
    page,
    nights,
  }) => {
    await open(page, nights.url("first/coverage", "view=fix"));
    const link = await page.getByRole("link", { name: "no good" }).getAttribute("href");
    expect(link).toContain("no+good");
    await open(page, nights.url("last/coverage", link.slice(1)));
    await expect(modelNames(page)).toHaveText(["mixed.py"]);

    await open(page, nights.url("last/coverage", "view=operators"));
    await page.getByRole("link", { name: "aten::linear" }).click();
    await expect(modelNames(page)).toHaveText(["nets/shifting.py"]);
  });
});

test.describe("performance", () => {
  test("nights whose verdicts were reused are in the history", async ({ page, nights }) => {
    expect(nights.reports("reused").coverage.models[0].reused).toBe(true);
    await open(page, nights.url("last/performance", "model=./steady.py"));
    // The interrupted night had come to no timing.
    await expect(card(page, "History").locator("svg circle")).toHaveCount(3);
  });

  test("a model's page shows its regression, and explains its memory", async ({ page, nights }) => {
    await open(page, nights.url("last/performance", "model=./steady.py"));
    await expect(card(page, /^Since run/)).toContainText(
      /(regressed|inconclusive).*steady step.*→ 3\d\d ms/,
    );
    await expect(card(page, "All timings")).toContainText(
      "Peak memory is that of the whole runner",
    );
  });

  test("two workloads are labelled, each with its dtype", async ({ page, nights }) => {
    const { models, totals } = nights.reports("two").performance;
    const dtypes = new Set(models[0].cells.map(({ workload, dtype }) => `${workload} ${dtype}`));
    expect([...dtypes]).toEqual(["forward float32", "bfloat16 bfloat16"]);
    expect(totals.speedupOverStrict.map(({ workload }) => workload)).toEqual([
      "forward",
      "bfloat16",
    ]);
    await open(page, nights.url("two/performance", "cell=bfloat16/default/fuse/medium"));
    await expect(page.getByRole("row", { name: "two.py" })).toContainText(
      "forward bfloat16 · bfloat16[16,32]",
    );
    await page.getByRole("link", { name: "two.py" }).click();
    await expect(card(page, "All timings").locator("td.name")).toHaveText([
      ...Array(3).fill(/^forward float32, /),
      ...Array(3).fill(/^forward bfloat16, /),
    ]);
  });
});

for (const width of [375, 1280]) {
  test(`real pages are whole at ${width} pixels, and work by keyboard`, async ({
    page,
    nights,
  }) => {
    await page.setViewportSize({ width, height: 800 });
    for (const [report, params] of [
      ["last/coverage", ""],
      ["last/coverage", SHIFTING],
      ["last/coverage", "view=trend"],
      ["last/performance", "model=./steady.py"],
      ["two/coverage", "model=./two.py"],
      ["two/performance", ""],
      ["two/performance", "model=./two.py"],
    ])
      await expectUsable(page, nights.url(report, params));
  });
}

test.describe("serve", () => {
  async function serve(nights, args = []) {
    const [, origin] = await nights
      .start(["serve", "--port", "0", ...args])
      .says(/Serving on (\S+)\//);
    return origin;
  }

  test("a report links home, and takes the store's files from the store", async ({
    page,
    nights,
  }) => {
    const origin = await serve(nights);
    await open(page, `${origin}/runs/${nights.ids.last}/coverage/#${SHIFTING}`);
    await expect(card(page, "History").locator("tbody tr")).toHaveCount(4);
    await download(page, nights.path("served.tar.gz"));
    expect((await nights.shell("tar -tf served.tar.gz")).stdout).toContain("reproducer/repro.py");

    // Bug reports are the report's own, as its two data files are.
    const data = `.tpucheck/served/${nights.ids.last}/coverage/report-data`;
    const own = `find ${data} -type f -links 1 ! -name 'bug-*.md'`;
    expect((await nights.shell(own)).stdout.trim().split("\n")).toHaveLength(2);
    await page.getByRole("link", { name: "All runs" }).click();
    await expect(page).toHaveURL(`${origin}/`);
  });

  test("/latest/performance is the newest run with timings, or a page that explains", async ({
    page,
    nights,
  }) => {
    await nights.night(
      "untimed",
      ["--modes", "strict", "--precisions", "medium"],
      ["check", "two.py"],
    );
    const origin = await serve(nights);
    await page.goto(`${origin}/latest/performance`);
    await expect(page).toHaveURL(`${origin}/runs/${nights.ids.two}/performance/`);
    await page.goto(`${origin}/runs/${nights.ids.untimed}/performance/`);
    await expect(page.getByRole("main")).toContainText("took no timings");
    await page.goto(`${await serve(nights, ["--data", "empty"])}/latest/performance`);
    await expect(page.getByRole("main")).toContainText("No stored run has timings");
    await page.getByRole("link", { name: "All runs" }).click();
    await expect(page.getByRole("main")).toContainText("No run is stored yet");
  });

  test("a sweep on a real worker waits, and is interrupted when its coordinator dies", async ({
    page,
    nights,
  }) => {
    test.setTimeout(600_000);
    const redis = await RedisServer.start(nights.dir);
    const queue = ["--redis", redis.url];
    nights.write("hold", "");
    const worker = nights.start([
      "worker",
      ...queue,
      "--jobs",
      "1",
      "--allow-local-files",
      nights.dir,
      "--data",
      "worker",
    ]);
    try {
      const origin = await serve(nights, queue);
      const [run, steady, shifting, mixed, ...flags] = nights.command;
      const sweep = nights.start([
        run,
        mixed,
        steady,
        shifting,
        ...flags,
        ...queue,
        "--wait",
        "600",
      ]);
      const [, id] = await sweep.says(/Run (\S+) on cpu/, 500_000);
      await worker.says(/mixed.py: started/);
      await open(page, `${origin}/runs/${id}/performance/#view=compare&before=${nights.ids.last}`);
      await expect(page.getByRole("main")).toContainText("Still running");
      await expect(card(page, "Changes").locator(".badge")).toHaveText(Array(3).fill(/waiting/));

      await page.setViewportSize({ width: 375, height: 400 });
      await expectUsable(page, origin);
      const table = page.locator("#runs");
      await table.getByRole("link").first().focus();
      const place = () => table.evaluate((part) => [part.scrollLeft, document.activeElement.href]);
      const before = await place();
      expect(before[0]).toBeGreaterThan(0);
      await sweep.stop("SIGKILL");
      await expect(page.getByRole("main")).toContainText(`tpucheck run --resume ${id}`);
      expect(await place()).toEqual(before);

      for (const report of ["coverage", "performance"]) {
        await open(page, `${origin}/runs/${id}/${report}/`);
        await expect(page.locator(".banner").first()).toHaveText(
          `Interrupted. To finish it: tpucheck run --resume ${id}`,
        );
      }
    } finally {
      await worker.stop("SIGTERM");
      await redis.kill();
      rmSync(nights.path("hold"));
    }
  });
});
