import { expect, test } from "vitest";
import { project, until } from "../support/cli.js";
import { script } from "../support/models.js";

const helper = (onTpu: string) =>
  `def scale(x):\n    return x * (${onTpu} if x.device.type == "tpu" else 2)\n`;

test("--watch checks again when a file that the model imports changes, whatever became of the last check", async () => {
  const home = project({
    "model.py": script({ top: "import helper", forward: "return helper.scale(self.linear(x))" }),
    "helper.py": helper("2"),
  });
  const cell = ["--modes", "strict", "--precisions", "highest"];
  const watch = home.start(["check", "model.py", "--watch", ...cell]);
  const conclusions = () => watch.stdout.match(/^(Passed|Failed|Could not judge)/gm);
  const waiting = (times: number) =>
    until(() => watch.stderr.match(/Waiting for a change/g)?.length === times);

  const edits = ["def scale(:", helper("3"), helper("2")];
  for (const [done, edit] of edits.entries()) {
    await waiting(done + 1);
    home.write("notes.txt", `The model never reads this: ${done}`);
    home.write("helper.py", edit);
  }
  await waiting(4);
  expect(conclusions()).toEqual(["Passed", "Could not judge", "Failed", "Passed"]);
  expect(watch.stderr.match(/^Changed: .*/gm)).toEqual(Array(3).fill("Changed: helper.py"));
  expect((await watch.stop("SIGINT")).exitCode).toBe(0);
});

test("--watch refuses a model that has no files here", async () => {
  expect(await project().run(["check", "arch:bert", "--watch"])).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining("--watch needs a model on this machine"),
  });
});
