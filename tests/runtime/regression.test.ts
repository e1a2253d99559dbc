import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { project } from "../support/cli.js";
import { hasLibtpu } from "../support/libtpu.js";
import { planted, script } from "../support/models.js";

const CHECK = ["check", "m.py", "--modes", "strict", "--precisions", "highest"];

test("a model goes from pass to regressed to fixed, and every output agrees", async () => {
  const user = project({ "m.py": planted("pass") });
  const junit = (out) => readFileSync(user.path(`${out}/coverage/junit.xml`), "utf8");

  const good = await user.run([...CHECK, "--out", "good"]);
  expect(good.exitCode).toBe(0);

  user.write("m.py", planted("y = y * 1.01"));
  const bad = await user.run([
    ...CHECK,
    "--out",
    "bad",
    "--baseline",
    "good/coverage/coverage.json",
  ]);
  expect(bad.exitCode).toBe(1);
  expect(bad.stdout).toMatch(/regressed/i);
  expect(bad.stdout).toContain("blocks.1");
  expect(bad.coverage.models[0]).toMatchObject({ status: "fail", blame: { module: "blocks.1" } });
  expect(junit("bad")).toContain("<failure");

  user.write("m.py", planted("y = y * 1"));
  const fixed = await user.run([...CHECK, "--out", "fixed", "--baseline", bad.coverage.run.id]);
  expect(fixed.exitCode).toBe(0);
  expect(fixed.stdout).toMatch(/fixed/i);
  expect(fixed.coverage.models[0].status).toBe("pass");
  expect(junit("fixed")).not.toContain("<failure");

  // The reproducer stands alone, so it still fails after the model is mended.
  const files = readdirSync(user.path("bad"), { recursive: true }).map(String);
  const folder = dirname(files.find((name) => name.endsWith("repro.py")));
  const reproduced = await user.run(["reproduce", join("bad", folder)]);
  expect(reproduced).toMatchObject({
    exitCode: 1,
    stdout: expect.stringMatching(/^Reproduced: .* is off by 1\.0e-02/),
  });
});

test("a probe that fails stops the gate only when it is asked to", async () => {
  const user = project({ "m.py": script({}) });
  const gated = await user.run([...CHECK, "--gate-probes"]);
  expect(gated.exitCode).toBe(1);
  expect(gated.stdout).toMatch(/^FAIL compile-cache: /m);
  expect(gated.stdout).toMatch(/^Failed: 10 of 29 probes.\n$/m);
  expect(await user.run([...CHECK, "--probes"])).toMatchObject({ exitCode: 0 });
});

test.runIf(hasLibtpu)("so does a compilation", async () => {
  // Too large for a v5e, and only in the graph that is lowered for one.
  const forward = `
    y = self.linear(x)
    return (y.sum() + x.new_ones(1 << 17, 1 << 16)).cumsum(0) if torch.compiler.is_exporting() else y`;
  const user = project({ "m.py": script({ forward }) });
  const check = [...CHECK, "--tpu-targets", "v5e"];
  expect(await user.run(check)).toMatchObject({ exitCode: 0 });
  const gated = await user.run([...check, "--gate-compile"]);
  expect(gated.exitCode).toBe(1);
  expect(gated.stdout).toMatch(/^FAIL m.py forward for v5e: too-large/m);
});

test("advise raises only the module that needs it", async () => {
  const source = script({
    init: "self.loud, self.quiet = nn.Linear(32, 32), nn.Linear(32, 32)",
    forward: "return self.loud(x) + self.quiet(x) / 100",
  });
  const { exitCode, stdout } = await project({ "m.py": source }).run(["advise", "m.py"]);
  expect(exitCode).toBe(0);
  expect(stdout).toContain("With 1 of 2 products at high");
  expect(stdout).toContain("torch.tpu.precision(torch.tpu.Precision.HIGH)");
  expect(stdout).toContain('for name in [\n    "loud",\n]:');
});
