// Temporary folders, the timing lock, and a TPU host that is made up.
import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { ForkServer } from "../../src/machine/fork-server.js";
import { RunnerGroup } from "../../src/machine/runner-group.js";
import { Scratch } from "../../src/machine/scratch.js";
import { ensureToolchain } from "../../src/toolchain/toolchain.js";
import { attribute } from "../../src/verdict/attribute.js";
import { project, until } from "../support/cli.js";
import { script } from "../support/models.js";

const CELL = ["--modes", "strict", "--precisions", "medium"];

test("under a long TMPDIR, endless prints are cut, and stale scratch goes", async () => {
  const printing = `
    if on_tpu(x):
        for _ in range(40):
            os.write(1, b"chatter\\n" * (1 << 17))
        deadline = time.time() + 60
        while os.fstat(1).st_size > 8 << 20:
            assert time.time() < deadline, "the log is not cut"
            time.sleep(0.05)
    return self.linear(x)`;
  const temporary = "long".repeat(40);
  const user = project({
    "m.py": script({ forward: printing }),
    [`${temporary}/tpucheck-scratch-stale/owner`]: "",
  });
  const { exitCode } = await user.run(["check", "m.py", ...CELL], { TMPDIR: user.path(temporary) });
  expect(exitCode).toBe(0);
  expect(readdirSync(user.path(temporary)).filter((name) => /^tpucheck/.test(name))).toEqual([]);
});

async function startServer(backend, changes = {}) {
  const toolchain = { ...(await ensureToolchain({ log() {} })), ...changes };
  const scratch = await Scratch.open();
  const server = new ForkServer({
    toolchain,
    backend,
    programs: project().dir,
    scratch,
    subjects: "models",
  });
  onTestFinished(() => server.close().then(() => scratch.close()));
  return { server, scratch };
}

test("neither a fork server's end nor another harness's start removes a job's folder", async () => {
  const { server, scratch } = await startServer("cpu");
  const job = scratch.newFolder("job");
  await server.ready;
  await server.close();
  await (await Scratch.open()).close();
  expect([existsSync(server.folder), existsSync(job)]).toEqual([false, true]);
});

test("a harness that is suspended while it times holds nobody else up", async () => {
  const timed = `
    if on_tpu(x) and f"WRITE {os.getpid()} " in open("/proc/locks").read():
        open("timing", "w").write(os.environ["TPUCHECK_SCRATCH"])
        time.sleep(0.5)
    return self.linear(x)`;
  const user = project({ "timed.py": script({ forward: timed }), "other.py": script({}) });
  const suspended = user.start(["check", "timed.py", ...CELL, "--performance"]);
  const note = user.path("timing");
  const scratch = await until(() => existsSync(note) && readFileSync(note, "utf8"), 400_000);
  suspended.child.kill("SIGSTOP");
  expect((await user.run(["check", "other.py", ...CELL, "--out", "other"])).exitCode).toBe(0);
  await suspended.stop("SIGKILL");
  await until(() => !existsSync(scratch));
});

/** One v6e, whose VFIO group is a folder and so does not open. No libtpu is ever loaded. */
function pretendTpuHost() {
  const device = "sys/bus/pci/devices/0000:00:04.0";
  const host = project({ [`${device}/vendor`]: "0x1ae0\n", [`${device}/device`]: "0x006f\n" });
  symlinkSync("../../../kernel/iommu_groups/0", host.path(`${device}/iommu_group`));
  mkdirSync(host.path("dev/vfio/0"), { recursive: true });
  vi.stubEnv("TPUCHECK_SYSTEM_ROOT", host.dir);
  onTestFinished(() => void vi.unstubAllEnvs());
}

test("on a TPU host, a chip that does not open is no failure, and lowering needs none", async () => {
  pretendTpuHost();
  const { server } = await startServer("auto", { libtpu: "/nonesuch.so" });
  expect(await server.ready).toMatchObject({ backend: "tpu", chips: 1, peakFlops: 918e12 });
  const canary = async (role) => {
    const group = await RunnerGroup.start(server, { role }, new AbortController().signal);
    return group.requestAndStop("canary", {}, { stage: "execute", timeoutSeconds: 300 });
  };
  const { facts } = await canary("device").catch((failure) => failure);
  expect(attribute({ kind: "breakdown", step: "device", ...facts })).toMatchObject({
    reason: "environment",
    message: expect.stringMatching(/No chip can be used: .*vfio.0 does not open/),
  });
  expect(await canary("emulated")).toMatchObject({ deviceKind: "OpenXLA CPU PjRT" });
});

test("a TPU host without libtpu says so, and does not fall back to the CPU", async () => {
  pretendTpuHost();
  const { server } = await startServer("auto", { libtpu: undefined });
  await expect(server.ready).rejects.toThrow("libtpu is not installed");
});
