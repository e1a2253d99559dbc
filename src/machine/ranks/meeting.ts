import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { basename, join } from "node:path";
import { EnvironmentError } from "../../protocol/errors.js";
import type { Incident } from "../../protocol/facts.js";
import type { Backend } from "../../protocol/vocabulary.js";
import { type Watched, watchForDeadlock } from "./deadlock.js";
import { Hub } from "./hub.js";

const LOOPBACK = "127.0.0.1";

async function freePorts(count: number): Promise<number[]> {
  const servers = Array.from({ length: count }, () => createServer().listen(0, LOOPBACK));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const ports = servers.map((server) => (server.address() as AddressInfo).port);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return ports;
}

export function requireChips(ranks: number, on: { backend: Backend; chips: number }): void {
  if (on.backend === "tpu" && ranks > on.chips)
    throw new EnvironmentError(`${ranks} ranks need as many chips, and there are ${on.chips}.`);
}

/** All by which the ranks of one group find each other: runners, or the user's own command. */
export class Meeting {
  private constructor(
    private readonly ranks: number,
    private readonly folder: string,
    private readonly ports: number[],
    private readonly onTrouble: (incident: Incident) => void,
    private readonly hub?: Hub,
  ) {}

  static async open(
    parent: string,
    ranks: number,
    backend: Backend,
    onTrouble: Meeting["onTrouble"],
  ): Promise<Meeting> {
    const folder = mkdtempSync(join(parent, "ranks-"));
    const hub = backend === "cpu" ? await Hub.open(folder, onTrouble) : undefined;
    return new Meeting(ranks, folder, await freePorts(ranks + 1), onTrouble, hub);
  }

  /** What `torchrun` sets, what TorchTPU needs besides, and our own. */
  variablesOf(rank: number): Record<string, string> {
    const [own, count] = [String(rank), String(this.ranks)];
    const [store, ...ofChips] = this.ports;
    return {
      ...{ RANK: own, LOCAL_RANK: own, ROLE_RANK: own, GROUP_RANK: "0", ROLE_NAME: "default" },
      ...{ WORLD_SIZE: count, LOCAL_WORLD_SIZE: count, ROLE_WORLD_SIZE: count },
      ...{ GROUP_WORLD_SIZE: "1", MASTER_ADDR: LOOPBACK, MASTER_PORT: String(store) },
      ...{ TORCHELASTIC_RESTART_COUNT: "0", TORCHELASTIC_MAX_RESTARTS: "0" },
      TORCHELASTIC_RUN_ID: basename(this.folder),
      // We host the store, since PyTorch's own would listen on every interface.
      TORCHELASTIC_USE_AGENT_STORE: "True",
      GLOO_SOCKET_IFNAME: "lo",
      TORCH_TPU_SLICEBUILDER_ADDRESSES: ofChips.map((port) => `localhost:${port}`).join(),
      // It would serve one rank's program to another, and leave files in /dev/shm.
      TORCH_TPU_TIER2_COMPILATION_CACHE: "disabled",
      ...{ TPUCHECK_RANK: own, TPUCHECK_RANKS: count, TPUCHECK_MEETING: this.folder },
      ...(this.hub && { TPUCHECK_HUB_SOCKET: this.hub.socket }),
    };
  }

  /** On a TPU nothing shows whether a chip works or waits, so only the timeout ends a deadlock. */
  async watching<T>(
    work: Promise<T>,
    group: Pick<Watched, "hasFinished" | "waitsForRewriter">,
  ): Promise<T> {
    const { hub, ranks, folder } = this;
    if (!hub) return work;
    const done = new AbortController();
    const watched = { ...group, ranks, folder, deviceWaitOf: (rank: number) => hub.waitOf(rank) };
    void watchForDeadlock(watched, done.signal).then((found) => found && this.onTrouble(found));
    return work.finally(() => done.abort());
  }

  close(): void {
    this.hub?.close();
    rmSync(this.folder, { recursive: true, force: true });
  }
}
