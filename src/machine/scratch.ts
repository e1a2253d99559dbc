import { closeSync, mkdtempSync, openSync, renameSync } from "node:fs";
import { readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { flock } from "../toolchain/bootstrap/lock.js";

const PREFIX = "tpucheck-scratch-";
/** Locked for as long as the harness lives. The fork server knows this name too. */
const OWNER = "owner";

/** One harness's temporary folder. Each job and each fork server owns a folder within it. */
export class Scratch {
  private constructor(
    readonly root: string,
    private readonly lock: number,
  ) {}

  static async open(): Promise<Scratch> {
    await removeStale();
    const root = mkdtempSync(join(tmpdir(), PREFIX));
    // Named only once it is locked, so that no other harness takes it for stale.
    const draft = join(root, `${OWNER}.draft`);
    const lock = openSync(draft, "w");
    await flock(lock, []);
    renameSync(draft, join(root, OWNER));
    return new Scratch(root, lock);
  }

  newFolder(owner: "job" | "server"): string {
    return mkdtempSync(join(this.root, `${owner}-`));
  }

  async close(): Promise<void> {
    await rm(this.root, { recursive: true, force: true });
    closeSync(this.lock);
  }
}

/** What a harness left that died together with its fork server. */
async function removeStale(): Promise<void> {
  const removeIfStale = async (root: string): Promise<void> => {
    const lock = openSync(join(root, OWNER), "r");
    try {
      if (await flock(lock, ["-n"])) await rm(root, { recursive: true, force: true });
    } finally {
      closeSync(lock);
    }
  };
  const names = (await readdir(tmpdir())).filter((name) => name.startsWith(PREFIX));
  // Another user's folder is closed to us, and one may vanish meanwhile.
  await Promise.allSettled(names.map((name) => removeIfStale(join(tmpdir(), name))));
}
