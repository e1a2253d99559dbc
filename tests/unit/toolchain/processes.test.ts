import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { runCommand, runStep } from "../../../src/toolchain/bootstrap/command.js";
import { withLock } from "../../../src/toolchain/bootstrap/lock.js";
import { tempFolder } from "../../support/temp-folder.js";

const PATIENTLY = { timeout: 60_000 };
const BOOTSTRAP = new URL("../../../src/toolchain/bootstrap/", import.meta.url);
const STUBBORN = ["sh", "-c", "trap '' TERM; sleep 600 & echo $$ $!; wait"];

async function startHarness(code: string) {
  const harness = spawn(process.execPath, ["--input-type=module", "-e", code]);
  onTestFinished(() => void harness.kill("SIGKILL"));
  const [line] = await once(harness.stdout, "data");
  return { harness, line: `${line}`.trim() };
}

function isRunning(pid: string) {
  try {
    return !readFileSync(`/proc/${pid}/stat`, "utf8").includes(") Z ");
  } catch {
    return false;
  }
}

test("a command and its children die when the harness is killed", async () => {
  const { harness, line } = await startHarness(`
    import { runCommand } from "${BOOTSTRAP}command.js";
    await runCommand(${JSON.stringify(STUBBORN)}, { onLine: console.log });`);
  const pids = line.split(" ");
  expect(pids.map(isRunning)).toEqual([true, true]);
  harness.kill("SIGKILL");
  await vi.waitFor(() => expect(pids.map(isRunning)).toEqual([false, false]), PATIENTLY);
});

test("aborting ends a running command", async () => {
  const controller = new AbortController();
  const onLine = () => controller.abort(new Error("enough"));
  await expect(runCommand(STUBBORN, { onLine, signal: controller.signal })).rejects.toThrow(
    "enough",
  );
});

test("arguments stay text, and a failure shows the command's last words", async () => {
  expect(await runStep("print", ["printf", "%s", "$(id) *"])).toBe("$(id) *");
  await expect(runStep("sing", ["sh", "-c", "echo hoarse >&2; exit 4"])).rejects.toThrow(
    "Could not sing (exit code 4):\nhoarse",
  );
});

test("a lock keeps others waiting until its holder is killed", async () => {
  const lock = join(tempFolder(), "lock");
  const { harness } = await startHarness(`
    import { withLock } from "${BOOTSTRAP}lock.js";
    await withLock(${JSON.stringify(lock)}, console.log, async () => {
      console.log("held");
      await new Promise((resolve) => setTimeout(resolve, 600_000));
    });`);
  const log = vi.fn();
  const action = vi.fn(async () => "mine");
  const waiting = withLock(lock, log, action);
  await vi.waitFor(() => expect(log).toHaveBeenCalled(), PATIENTLY);
  expect(action).not.toHaveBeenCalled();
  harness.kill("SIGKILL");
  expect(await waiting).toBe("mine");
});
