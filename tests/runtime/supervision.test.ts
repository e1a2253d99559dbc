import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { project, until } from "../support/cli.js";
import { script } from "../support/models.js";

/** Misbehaves on the device at high, and nowhere else. */
function misbehaving(code: string) {
  const guard = `if on_tpu(x) and torch.get_float32_matmul_precision() == "high":`;
  return script({
    forward: `${guard}\n    ${code.replaceAll("\n", "\n    ")}\nreturn self.linear(x)`,
  });
}

const HANG = misbehaving(`signal.signal(signal.SIGTERM, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
open("pids", "a").write(f"{os.getpid()} {child.pid} {os.getppid()} ")
time.sleep(600)`);

function survivors(pidFile: string) {
  const pids = readFileSync(pidFile, "utf8").trim().split(" ");
  const state = (pid) => existsSync(`/proc/${pid}`) && readFileSync(`/proc/${pid}/stat`, "utf8");
  return pids.filter((pid) => /\) [^Z]/.test(state(pid) || ""));
}

test("a crash, a hang or a lack of memory costs only the cell in flight", async () => {
  const user = project({
    "crash.py": misbehaving(
      `print("\\x1b[3 last words \\0 ]]> <b>", flush=True)\nos.kill(os.getpid(), signal.SIGSEGV)`,
    ),
    "hang.py": HANG,
    "memory.py": misbehaving(`hoard = b"x" * (3 * 1024**3)\ntime.sleep(600)`),
    "raises.py": misbehaving(`raise ValueError("no good")`),
    "noisy.py": script({
      forward: `
        assert "HF_TOKEN" not in os.environ and sys.stdin.read() == ""
        os.write(1, b'{"version": 1, "type": "reply", "value": {}}\\n')
        return self.linear(x)`,
    }),
  });
  const models = ["hang.py", "crash.py", "memory.py", "raises.py", "noisy.py"];
  const { exitCode, coverage } = await user.run(
    ["check", ...models, "--modes", "strict", "--timeout", "15"],
    {
      TPUCHECK_RUNNER_MEMORY_BYTES: String(2 * 1024 ** 3),
      HF_TOKEN: "hf_dummy",
    },
  );
  const cells = Object.fromEntries(coverage.models.map((model) => [model.id, model.cells]));
  const only = (failure) => [
    { status: "pass" },
    { status: "fail", stage: "execute", ...failure },
    { status: "pass" },
  ];

  expect(exitCode).toBe(1);
  expect(cells["crash.py"]).toMatchObject(only({ reason: "crash", signal: "SIGSEGV" }));
  expect(cells["crash.py"][1].logTail).toContain("last words");
  expect(cells["hang.py"]).toMatchObject(only({ reason: "timeout" }));
  expect(cells["memory.py"]).toMatchObject(
    only({ status: "error", reason: "environment", message: "The runner ran out of memory." }),
  );
  expect(cells["raises.py"]).toMatchObject(
    only({ reason: "runtime-error", message: "ValueError: no good" }),
  );
  expect(cells["noisy.py"].map(({ status }) => status)).toEqual(["pass", "pass", "pass"]);
  expect(coverage.models.find(({ id }) => id === "raises.py").blame.source).toMatch(
    /raises\.py:\d+$/,
  );
  expect(survivors(user.path("pids"))).toEqual([]);
});

test("no process outlives a harness that is killed", async () => {
  const user = project({ "hang.py": HANG });
  const harness = user.start(["check", "hang.py", "--modes", "strict", "--precisions", "high"]);
  await until(
    () => existsSync(user.path("pids")) && survivors(user.path("pids")).length === 3,
    300_000,
  );
  await harness.stop("SIGKILL");
  await until(() => survivors(user.path("pids")).length === 0);
});

test("asking for a TPU where there is none judges nothing", async () => {
  const user = project({ "m.py": script({}) });
  const { exitCode, stderr, coverage } = await user.run(["check", "m.py", "--backend", "tpu"]);
  expect(exitCode).toBe(3);
  expect(stderr).toContain("no TPU");
  expect(coverage).toBeUndefined();
});

test("doctor shows the versions, the settings and the canary", async () => {
  const { exitCode, stdout } = await project().run(["doctor"], {
    TORCH_TPU_ENABLE_DEBUG_CHECKS: "1",
  });
  expect(exitCode).toBe(0);
  expect(stdout).toMatch(/^torch-tpu +\S+ \([0-9a-f]{12}\)$/m);
  expect(stdout).toMatch(/^TORCH_TPU_ENABLE_DEBUG_CHECKS 1$/m);
  expect(stdout).toMatch(/medium +\S+e-3.*\n +high +\S+e-5.*\n +highest +\S+e-[78]/);
});
