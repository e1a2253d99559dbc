import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { openMachine } from "../../../src/machine/machine.js";
import { project } from "../../support/cli.js";
import { script } from "../../support/models.js";

const OPTIONS = { stage: "load", timeoutSeconds: 120 } as const;

/** Each process notes its id, and goes on only once the other has too. */
const MEETING = `open(__file__ + ".pids", "a").write(f"{os.getpid()} ")
while len(pids := open(__file__ + ".pids").read().split()) < 2:
    time.sleep(0.05)`;

test("two ranks work side by side, and when one dies the other ends too", async () => {
  const dying = `${MEETING}\nos._exit(7) if pids[1] == str(os.getpid()) else time.sleep(600)`;
  const user = project({ "meets.py": script({ top: MEETING }), "dies.py": script({ top: dying }) });
  const { launcher } = await openMachine({ backend: "cpu", dataDir: user.dir, log() {} });
  onTestFinished(() => launcher.close());
  const group = await launcher.launch({ role: "device", ranks: 2 }, new AbortController().signal);
  const load = (key) => {
    const flags = { allowRemoteCode: false, allowPickle: false, seed: 0 };
    return group.request(
      "load",
      { kind: "script", location: user.path(key), key, ...flags },
      OPTIONS,
    );
  };

  // Holding the machine alone must not lock the group's own ranks out.
  await group.request("reserve", { alone: true }, OPTIONS);
  expect((await load("meets.py")).info.parameters).toBeGreaterThan(0);
  await expect(load("dies.py")).rejects.toThrow("The runner exited with code 7.");
  expect(group.alive).toBe(false);
  for (const pid of readFileSync(user.path("dies.py.pids"), "utf8").trim().split(" "))
    expect(() => process.kill(Number(pid), 0)).toThrow("ESRCH");
});
