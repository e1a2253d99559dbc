// A group is deadlocked when nothing runs, and each rank has finished or waits for another.
import { readdir, readFile, readlink, truncate } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { groupBy } from "../../lib/group.js";
import type { Discord } from "../../protocol/facts.js";
import { at } from "./collective.js";

const MS_BETWEEN_LOOKS = 500;
const QUIET_LOOKS = 4;
/** Of a hundredth of a second each, between two looks. Timers tick in a process that waits. */
const IDLE_TICKS = 2;
const MS_TO_WRITE_STACK = 200;
const WAITS_FOR_PEERS = /\/distributed\/(distributed_c10d|handshake)\.py$/;
const MACHINERY =
  /\/(torch|torch_tpu|tpucheck_runner|command_site)\/|\/python3[.\d]*\/(?!\w+-packages)|^</;

export interface Watched {
  ranks: number;
  /** Where each Python of a rank keeps a file for its stack. */
  folder: string;
  hasFinished(rank: number): boolean;
  deviceWaitOf(rank: number): string | undefined;
  waitsForRewriter(): boolean;
}

interface Member {
  rank: number;
  pid: number;
  stack: string;
}

const text = (path: string): Promise<string> => readFile(path, "utf8").catch(() => "");

/** One that has ended no longer holds its file, whoever has its id now. */
async function membersIn(folder: string): Promise<Member[]> {
  const members: Member[] = [];
  for (const name of await readdir(folder).catch(() => [])) {
    const [, rank, pid, descriptor] = /^stack-(\d+)-(\d+)-(\d+)$/.exec(name) ?? [];
    const held = pid && (await readlink(`/proc/${pid}/fd/${descriptor}`).catch(() => ""));
    if (held?.endsWith(`/${name}`))
      members.push({ rank: Number(rank), pid: Number(pid), stack: join(folder, name) });
  }
  return members;
}

async function ticksOf({ pid }: Member): Promise<number> {
  const fields = (await text(`/proc/${pid}/stat`)).replace(/^.*\) /s, "").split(" ");
  return Number(fields[11]) + Number(fields[12]);
}

/** Not starved of a core, suspended, reading a disk or asleep for a time. */
async function onlyWaits({ pid }: Member): Promise<boolean> {
  const threads = await readdir(`/proc/${pid}/task`).catch(() => []);
  const states = await Promise.all(threads.map((id) => text(`/proc/${pid}/task/${id}/stat`)));
  const sleeps = (await text(`/proc/${pid}/wchan`)).includes("nanosleep");
  return !sleeps && !states.some((state) => /\) [RDTt] /.test(state));
}

/** The call into `torch.distributed` that its main thread is in, if any, and its own line. */
async function hostOf({ pid, stack }: Member): Promise<{ call?: string; line: string }> {
  await truncate(stack);
  process.kill(pid, "SIGURG");
  await sleep(MS_TO_WRITE_STACK);
  const main = (await text(stack)).trim().split("\n\n").at(-1) ?? "";
  const frames = [...main.matchAll(/File "(.*)", line (\d+) in (\S+)/g)];
  const call = frames.findLast(([, file = ""]) => WAITS_FOR_PEERS.test(file));
  const own = frames.find(([, file = ""]) => !MACHINERY.test(file));
  const name = call?.[1]?.endsWith("handshake.py") ? "the compilation handshake" : call?.[3];
  return { call: name, line: at(own && `${own[1]}:${own[2]}`) };
}

async function stateOf(
  group: Watched,
  members: Member[],
  rank: number,
): Promise<string | undefined> {
  const own = members.filter((member) => member.rank === rank);
  const onHost = await Promise.all(own.map((member) => hostOf(member).catch(() => undefined)));
  const { call, line = "" } = onHost.find((each) => each?.call) ?? onHost[0] ?? {};
  if (group.hasFinished(rank)) return "finished";
  const wait = group.deviceWaitOf(rank);
  if (!wait) return call && `at ${call}${line}`;
  return wait.endsWith(")") || !line ? `at ${wait}` : `at ${wait}, launched at or before${line}`;
}

async function deadlockOf(group: Watched, members: Member[]): Promise<Discord | undefined> {
  const ranks = Array.from({ length: group.ranks }, (_, rank) => rank);
  const states = await Promise.all(ranks.map((rank) => stateOf(group, members, rank)));
  if (!states.every(Boolean) || states.every((state) => state === "finished")) return undefined;
  const parts = groupBy(ranks, (rank) => `${states[rank]}`).map((same) => {
    const [state, one] = [states[same[0]], same.length === 1];
    const verb = state === "finished" ? (one ? "has" : "have") : one ? "waits" : "wait";
    return `${one ? "rank" : "ranks"} ${same.join(", ")} ${verb} ${state}`;
  });
  return { kind: "deadlock", message: `The ranks cannot go on: ${parts.join("; ")}.` };
}

/** Resolves with nothing once `signal` ends the watch. */
export async function watchForDeadlock(
  group: Watched,
  signal: AbortSignal,
): Promise<Discord | undefined> {
  let [quiet, before] = [0, new Map<number, number>()];
  let suspected: Discord | undefined;
  while (await sleep(MS_BETWEEN_LOOKS, true, { signal }).catch(() => false)) {
    const members = await membersIn(group.folder);
    const now = new Map(
      await Promise.all(members.map(async (m) => [m.pid, await ticksOf(m)] as const)),
    );
    const isIdle =
      [...now].every(([pid, ticks]) => ticks - (before.get(pid) ?? Number.NaN) <= IDLE_TICKS) &&
      (await Promise.all(members.map(onlyWaits))).every(Boolean) &&
      !group.waitsForRewriter();
    [quiet, before] = [isIdle ? quiet + 1 : 0, now];
    // Seen twice alike, since the ranks are not all looked at in one instant.
    const found = quiet >= QUIET_LOOKS ? await deadlockOf(group, members) : undefined;
    if (found && found.message === suspected?.message && !signal.aborted) return found;
    suspected = found;
  }
  return undefined;
}
