import { readdirSync } from "node:fs";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { main } from "../../../src/cli/main.js";
import { createProgram } from "../../../src/cli/program.js";
import { loadConfig } from "../../../src/sweep/config.js";
import { PACKAGE_ROOT } from "../../../src/toolchain/paths.js";
import { project } from "../../support/cli.js";

const FILES = { "m.py": "", "notes.txt": "x" };

function enter(files = {}) {
  const world = project({ ...FILES, ...files });
  process.chdir(world.dir);
  onTestFinished(() => process.chdir(PACKAGE_ROOT));
  return world;
}

/** In this process, since a table of child processes would take a minute. */
async function refusal(args: string[]) {
  const write = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  vi.spyOn(process, "on").mockReturnThis();
  for (const stream of [process.stdout, process.stderr]) vi.spyOn(stream, "on").mockReturnThis();
  return { exitCode: await main(args), stderr: write.mock.calls.map(([text]) => text).join("") };
}

afterEach(() => vi.restoreAllMocks());

test.for([
  ["chek m.py", "Did you mean check?"],
  ["run m.py --mode strict", "Did you mean --modes?"],
  ["run m.py --modes strict,fast", "'fast' is not one of strict"],
  ["run m.py --precisions ,", "'' is not one of medium"],
  ["run m.py --backend gpu", "auto, cpu, tpu"],
  ["run m.py --tpu-targets none,v6e", "'none' is not one of"],
  ["run m.py --timeout 0", "positive number of seconds"],
  ["run m.py --timeout 1e10", "at most 1000000"],
  ["run m.py --timeout", "argument missing"],
  ["run m.py --batch 1.5", "whole number"],
  ["run m.py --seed=", "whole number"],
  ["run m.py --max-model-size 4", "such as 4GB"],
  ["run m.py --inputs absent.json", "--inputs absent.json"],
  ["run m.py --known-failures notes.txt", "notes.txt"],
  ["run m.py --out notes.txt/report", "notes.txt is a file"],
  ["run m.py --data=", "Expected a value"],
  ["run m.py --profile --no-performance", "needs --performance"],
  ["run m.py --redis http://:secret@127.0.0.1", "--redis takes a URL"],
  ["run m.py --rediss=redis://:secret@127.0.0.1", "unknown option"],
  ["run m.py --redis redis://127.0.0.1:1 --with torch", "give them --python and --with"],
  ["run m.py --config absent.json", "absent.json"],
  ["run absent.py", "absent.py"],
  ["run a//b", "not a Hub id"],
  ["run --resume", "no unfinished run"],
  ["run --resume --modes fuse", "leave out --modes"],
  ["check", "check needs a model"],
  ["check m.py --baseline absent.json", "absent.json"],
  ["check m.py --gate-performance", "needs a --baseline"],
  ["merge absent", "has no runs"],
  ["prune", "needs --keep-days"],
  ["worker", "needs --redis"],
  ["worker --redis redis://127.0.0.1:1 --allow-local-files absent", "takes a folder"],
  ["serve --port 70000", "at most 65535"],
  ["serve --config bad-cron.json", "Schedule night has a bad cron"],
  ["serve --config bad-suite.json", 'unknown suite "Popular"'],
  ["serve --config bad-zone.json", "Mars/Olympus"],
])("`%s` is exit 2 with one line, before any work", async ([command, cause]) => {
  const schedule = (rest) =>
    JSON.stringify({ schedules: [{ name: "night", cron: "0 2 * * *", ...rest }] });
  const world = enter({
    "bad-cron.json": schedule({ cron: "0 25 * * *" }),
    "bad-suite.json": schedule({ run: { suite: "Popular" } }),
    "bad-zone.json": schedule({ timezone: "Mars/Olympus" }),
  });
  const before = readdirSync(world.dir);
  const { exitCode, stderr } = await refusal(command.split(" "));
  expect(stderr).toMatch(/^tpucheck: [^\n]+\n$/);
  expect(stderr).toContain(cause);
  expect(stderr).not.toContain("secret");
  expect(exitCode).toBe(2);
  expect(readdirSync(world.dir)).toEqual(before);
});

test("the real process gives that line and exit code, and nothing on standard output", async () => {
  const { exitCode, stdout, stderr } = await project().run(["check", "absent.py"]);
  expect([exitCode, stdout]).toEqual([2, ""]);
  expect(stderr).toMatch(/^tpucheck: [^\n]*absent.py"\n$/);
});

test("under `npm start`, paths are relative to the folder where it was typed", async () => {
  const args = ["--prefix", PACKAGE_ROOT, "start", "--", "run", "m.py", "--dry-run"];
  expect(await project(FILES).spawn("npm", args).ended).toMatchObject({
    exitCode: 0,
    stdout: "m.py\n",
  });
});

describe("the config file", () => {
  test("gives defaults that flags and variables override", async () => {
    const config = { modes: ["fuse"], seed: 7, performance: true, redis: "redis://file", port: 1 };
    const world = enter({ "ci/settings.json": JSON.stringify({ ...config, out: "site" }) });
    vi.stubEnv("TPUCHECK_REDIS_URL", "redis://variable");
    const program = createProgram({});
    const check = program.commands.find((command) => command.name() === "check").action(() => {});
    const args = ["check", "--config", "ci/settings.json", "--seed", "0", "--no-performance"];
    await program.parseAsync(args, { from: "user" });
    expect(check.opts()).toMatchObject({
      modes: ["fuse"],
      seed: 0,
      performance: false,
      redis: "redis://variable",
      out: world.path("ci/site"),
    });
    expect(check.opts()).not.toHaveProperty("port");
    expect(process.env).not.toHaveProperty("TPUCHECK_REDIS_URL");
  });

  test.for(["utf8", "utf16le"])("may be %s with a byte order mark", (encoding) => {
    enter({ "tpucheck.config.json": Buffer.from('\ufeff{"seed": 1}\r\n', encoding) });
    expect(loadConfig()).toEqual({ seed: 1 });
  });

  test.for([
    ['{"mode": ["fuse"]}', /tpucheck.config.json: Unrecognized key: "mode"/],
    ['{"modes": "fuse"}', /modes: .*expected array/],
    [
      '{"schedules": [{"name": "a", "cron": "* * * * *", "run": {"top": 0}}]}',
      /schedules\[0\].run.top/,
    ],
    ["[]", /expected object/],
    ['{"seed": 1', /line 1 is not valid JSON/],
    ['{"seed": 1, // why\n"seed": 2}', /line 2 repeats the key "seed"/],
    ['{"redis": secret}', /^Cannot read the config file(?!.*secret)/],
  ])("%s is refused", ([content, message]) => {
    enter({ "tpucheck.config.json": content });
    expect(() => loadConfig()).toThrow(message);
  });
});
