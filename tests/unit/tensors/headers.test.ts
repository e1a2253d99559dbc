import { open } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { findTensor } from "../../../src/tensors/safetensors.js";
import { floats, newFile, saveTensors } from "./files.js";

vi.mock("node:fs/promises", { spy: true });

test("a header is not read again for each of its tensors, and is when the file changes", async () => {
  const names = Array.from({ length: 200 }, (_, index) => `t${index}`);
  const file = saveTensors(newFile(), Object.fromEntries(names.map((name) => [name, floats(1)])));
  // Past the coarsest clock of any file system.
  await sleep(2100);
  for (const name of names) await findTensor(file, name);
  expect(open).toHaveBeenCalledTimes(1);

  saveTensors(file, Object.fromEntries(names.map((name) => [name.replace("t", "u"), floats(1)])));
  expect((await findTensor(file, "u0")).name).toBe("u0");
});
