// A result is reused only while all that it depends on is unchanged.
import { execFileSync } from "node:child_process";
import { rmSync } from "node:fs";
import { afterEach, expect, test, vi } from "vitest";
import { ensureToolchain } from "../../src/toolchain/toolchain.js";
import { realChecker } from "../support/checker.js";
import { project } from "../support/cli.js";
import { script } from "../support/models.js";

const { validateNamed, folder } = realChecker();
const MEDIUM = { precisions: ["medium"] };
afterEach(() => void vi.unstubAllEnvs());

function safetensors(value: number) {
  const header = Buffer.from(
    JSON.stringify({ gain: { dtype: "U8", shape: [1], data_offsets: [0, 1] } }),
  );
  return Buffer.concat([
    new Uint8Array(BigUint64Array.of(BigInt(header.length)).buffer),
    header,
    Uint8Array.of(value),
  ]);
}

test("each thing that a .py model depends on ends the reuse when it changes", async () => {
  const write = (name, content) => () => folder.write(`all/${name}`, content);
  const top = `
    from pathlib import Path
    import imported
    from safetensors import safe_open
    HERE = Path(__file__).parent
    try:
        import optional
    except ImportError:
        pass
    (HERE / "read.txt").read_text()
    safe_open(str(HERE / "native.safetensors"), "pt").get_tensor("gain")
    list((HERE / "listed").glob("*"))
    os.environ.get("A_MODELS_OWN_SETTING")`;
  const source = script({ top, forward: `(HERE / "absent").exists()\nreturn self.linear(x)` });
  const changes = {
    "its source": write("m.py", `${source}\n`),
    "a module that it imports": write("imported.py", "A = 2"),
    "one that it only looked for": write("optional.py", ""),
    "a file that it reads": write("read.txt", "2"),
    "one that native code reads": write("native.safetensors", safetensors(2)),
    "one that it only looked for, as it ran": write("absent", ""),
    "a folder that it lists": write("listed/b", ""),
    "a variable that it reads": () => vi.stubEnv("A_MODELS_OWN_SETTING", "1"),
    ...Object.fromEntries(
      ["TORCHDYNAMO_VERBOSE", "ATEN_CPU_CAPABILITY", "TPU_MIN_LOG_LEVEL", "XLA_FLAGS"].map(
        (name) => [name, () => vi.stubEnv(name, "")],
      ),
    ),
  };
  const files = {
    "m.py": source,
    "imported.py": "A = 1",
    "read.txt": "1",
    "native.safetensors": safetensors(1),
    "listed/a": "",
  };
  for (const [name, content] of Object.entries(files)) write(name, content)();
  const reused = async (settings = {}) => {
    const result = await validateNamed(folder.path("all/m.py"), { ...MEDIUM, ...settings });
    expect(result.status).toBe("pass");
    return result.reused;
  };

  expect(await reused()).toBe(false);
  write("unrelated.py", "")();
  vi.stubEnv("A_CI_JOBS_NUMBER", "2");
  expect(await reused()).toBe(true);
  for (const [what, change] of Object.entries(changes)) {
    change();
    expect([await reused(), await reused()], what).toEqual([false, true]);
  }
  for (const settings of [
    { inputs: { seed: 1 } },
    { attention: "math" },
    { modes: ["fuse"] },
    { precisions: ["high"] },
    { workloads: ["train"] },
    { fresh: true },
  ]) {
    expect(await reused(settings), JSON.stringify(settings)).toBe(false);
  }
});

test.each([`subprocess.run(["true"])`, "dict(os.environ)"])(
  "after %s nothing is known, so it runs again",
  async (top) => {
    folder.write("unknown.py", script({ top }));
    const run = () => validateNamed(folder.path("unknown.py"), MEDIUM);
    expect([await run(), await run()]).toMatchObject(
      Array(2).fill({ status: "pass", reused: false }),
    );
  },
);

test("a later process reuses a result, until an editable or an installed package changes", async () => {
  const { python } = await ensureToolchain({ log() {} });
  const user = project({ "m.py": script({}), "checkout/editable.py": "A = 1" });
  const ask = (interpreter, code) =>
    `${execFileSync(interpreter, ["-c", `import site; print(${code})`])}`.trim();
  execFileSync(python, ["-m", "venv", "--without-pip", user.path("venv")]);
  const site = ask(user.path("venv/bin/python"), "site.getsitepackages()[0]").replace(user.dir, "");
  // Imported as Python starts, so before any model, like an editable transformers.
  user.write(
    `${site}/packages.pth`,
    `${ask(python, "site.getsitepackages()[0]")}\n${user.path("checkout")}\nimport editable\n`,
  );
  const reused = async () => {
    const { coverage } = await user.run([
      "check",
      "m.py",
      "--modes",
      "strict",
      "--precisions",
      "medium",
      "--python",
      "venv/bin/python",
    ]);
    expect(coverage.models[0].status).toBe("pass");
    rmSync(user.path("tpucheck-report"), { recursive: true });
    return coverage.models[0].reused;
  };
  expect([await reused(), await reused()]).toEqual([false, true]);
  user.write("checkout/editable.py", "A = 2");
  expect(await reused()).toBe(false);
  user.write(`${site}/unpinned.py`, "");
  expect(await reused()).toBe(false);
});
