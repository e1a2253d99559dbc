// The commands of docs/port-from-cuda.md, and what `exec` promises, through the real command line.
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { PACKAGE_ROOT } from "../../src/toolchain/paths.js";
import { BIN, Project } from "../support/cli.js";
import { script } from "../support/models.js";

const home = new Project();
cpSync(join(PACKAGE_ROOT, "docs/examples"), home.dir, { recursive: true });
home.write("tpucheck.config.json", JSON.stringify({ data: "store" }));
afterAll(() => home.remove());

const guide = readFileSync(join(PACKAGE_ROOT, "docs/port-from-cuda.md"), "utf8");
const [survey, train, pytest, check] = guide.match(/(?<=^tpucheck ).*/gm);

function shell(folder, args) {
  const line = `cd ${folder} && "$0" "$1" ${args.replace(/^\w+/, '$& --data "$2"')}`;
  return home.spawn("sh", ["-c", line, process.execPath, BIN, home.path("store")]).ended;
}

describe("the guide", () => {
  test("lists all that the CUDA example must change, as the guide shows it", async () => {
    const { exitCode, stderr } = await shell("cuda", survey);
    expect(exitCode).toBe(3);
    expect(stderr.match(/(?<=^ {4})\w+\.py:\d+/gm)).toEqual([
      ...[2, 18, 20, 21, 23].map((line) => `net.py:${line}`),
      ...[7, 9, 12, 13, 20].map((line) => `train.py:${line}`),
    ]);
    const shown = /```text\n(.*?)```/s.exec(guide)[1].trim().split("\n");
    for (const line of shown) expect(stderr).toContain(line.trim());
  });

  test("trains the ported one with a falling loss, and passes its tests", async () => {
    const { exitCode, stdout, stderr } = await shell("ported", train);
    expect([exitCode, stderr]).toEqual([0, expect.stringContaining("0 of them repeated")]);
    expect(stderr).toMatch(
      /20 host synchronisations:\n +20 at train.py:17\n +Missing operators: none\n$/,
    );
    const losses = stdout
      .trim()
      .split("\n")
      .map((line) => Number(line.split("loss ")[1]));
    expect(losses.at(-1)).toBeLessThan(losses[0] / 3);
    expect(await shell("ported", pytest)).toMatchObject({
      exitCode: 0,
      stdout: expect.stringContaining("1 passed"),
    });
  });

  test("checks its training", async () => {
    const { exitCode, stdout } = await shell("ported", check);
    expect(exitCode, stdout).toBe(0);
    const [model] = home.reports("ported/tpucheck-report").coverage.models;
    expect(model).toMatchObject({ id: "net:build", weights: "unknown" });
    expect(model.cells).toHaveLength(3);
  });
});

describe("exec", () => {
  test("gives the precision and the mode, and says what compiled again and what is missing", async () => {
    home.write(
      "shapes.py",
      `import torch
layer = torch.nn.Linear(64, 64).requires_grad_(False)
x = torch.randn(8, 64)
expected = layer(x)
print(float((layer.to("tpu")(x.to("tpu")).cpu() - expected).abs().max()))
for rows in (2, 3, 4):
    x[:rows].to("tpu").tanh().cpu()
torch.nn.functional.mish(x.to("tpu"))
`,
    );
    const run = (...flags) => home.run(["exec", ...flags, "--", "python", "shapes.py"]);
    const medium = await run("--precision", "medium", "--mode", "fuse");
    expect(Number(medium.stdout)).toBeGreaterThan(1e-4);
    expect(medium.exitCode).toBe(1);
    expect(medium.stderr).toMatch(
      /2 at shapes.py:7: \S+ got float32\[3,64\] after float32\[2,64\]/,
    );
    expect(medium.stderr).toContain("Missing operators: aten::mish.out");
    const highest = await run("--precision", "highest", "--mode", "compile", "--no-summary");
    expect(Number(highest.stdout)).toBeLessThan(1e-5);
    expect(highest.stderr).not.toContain("Missing operators");
  });

  test("passes on streams, arguments and the exit code", async () => {
    const command = `sh -c 'cat; echo "$0" >&2; exit 7' --help`;
    const line = `echo in | "$0" "$1" exec --no-summary -- ${command}`;
    const ended = await home.spawn("sh", ["-c", line, process.execPath, BIN]).ended;
    expect(ended).toEqual({ exitCode: 7, stdout: "in\n", stderr: "--help\n" });
    expect((await home.run(["exec", "--", "no-such-program"])).exitCode).toBe(127);
  });

  test("passes on signals, and dies of the one that ended the command", async () => {
    const waiting = `import signal, time
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
print("ready", flush=True)
time.sleep(600)`;
    const running = home.start(["exec", "--", "python", "-c", waiting]);
    await running.says(/ready/);
    running.child.kill("SIGINT");
    await running.says(/interrupted/);
    expect((await running.stop("SIGTERM")).stdout).toBe("ready\ninterrupted\n");
    expect(running.child.signalCode).toBe("SIGTERM");
  });
});

test("a reproducer's path is printed, it keeps --with, and it runs as it is edited", async () => {
  home.write("src/lab/__init__.py", "");
  home.write("src/lab/nets.py", script({ forward: "return self.linear(x) / (not on_tpu(x))" }));
  const flags = ["--modes", "strict", "--precisions", "medium", "--with", "pytest==9.2.0"];
  const { stdout } = await home.run(["check", "lab.nets:build", ...flags]);
  const [, folder] = /reproducer: (\S+)/.exec(stdout);
  cpSync(folder, home.path("copy"), { recursive: true });
  const read = (name) => readFileSync(home.path(`copy/${name}`), "utf8");
  expect(read("README.txt").match(/tpucheck .*--with pytest==9.2.0/g)).toHaveLength(2);

  home.write(
    "copy/repro.py",
    read("repro.py").replace("print(message)", "print('Edited.', message)"),
  );
  const again = await home.run(["reproduce", "copy"]);
  expect([again.exitCode, again.stdout]).toEqual([
    1,
    expect.stringMatching(/^Reproduced: Edited. Result/),
  ]);
  const published = read("README.txt") + JSON.stringify(home.reports().coverage.models[0].blame);
  expect(stdout + again.stdout + published).not.toMatch(/e\+(30|308)/);
});
