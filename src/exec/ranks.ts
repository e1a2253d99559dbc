// The user's command once for each rank, with one life, as under `torchrun`.
import { setMaxListeners } from "node:events";
import { readdir, readFile } from "node:fs/promises";
import { Meeting } from "../machine/ranks/meeting.js";
import { describeIncident, type Incident } from "../protocol/facts.js";
import type { Backend } from "../protocol/vocabulary.js";
import { type Ending, startInForeground } from "./foreground.js";
import { journalsIn } from "./summary.js";

/** For a rank to save its state, once another has failed. */
const GRACE_MS = 5000;

export interface GroupEnding extends Ending {
  /** Why we ended the ranks. */
  discord?: string;
}

/** A rank may be a shell, whose Python would outlive it. All of them have this variable. */
async function killLeftovers(variable: string): Promise<void> {
  for (const pid of (await readdir("/proc")).filter((name) => /^\d+$/.test(name))) {
    const variables = await readFile(`/proc/${pid}/environ`, "utf8").catch(() => "");
    try {
      if (variables.split("\0").includes(variable)) process.kill(Number(pid), "SIGKILL");
    } catch {
      // It has ended by itself.
    }
  }
}

/** Ends as the first rank that failed did. */
export async function runOnRanks(
  argv: string[],
  env: NodeJS.ProcessEnv,
  { ranks, backend, folder }: { ranks: number; backend: Backend; folder: string },
): Promise<GroupEnding> {
  let failure: GroupEnding | undefined;
  let grace: NodeJS.Timeout | undefined;
  const signalAll = (signal: NodeJS.Signals): void => {
    for (const each of started) each.kill(signal);
  };
  const endAll = (ending: GroupEnding): void => {
    if (failure) return;
    failure = ending;
    signalAll("SIGTERM");
    grace = setTimeout(signalAll, GRACE_MS, "SIGKILL");
  };
  const meeting = await Meeting.open(folder, ranks, backend, (incident: Incident) => {
    const discord = `${incident.kind}: ${describeIncident(incident, "execute")}`;
    endAll({ code: 1, signal: null, discord });
  });
  setMaxListeners(0, process);
  const started = Array.from({ length: ranks }, (_, rank) =>
    startInForeground(argv, { OMP_NUM_THREADS: "1", ...env, ...meeting.variablesOf(rank) }),
  );
  const finished = new Set<number>();
  const endings = started.map(async ({ ending }, rank) => {
    const how = await ending;
    finished.add(rank);
    if (how.code !== 0) endAll(how);
  });
  try {
    await meeting.watching(Promise.all(endings), {
      hasFinished: (rank) => finished.has(rank),
      waitsForRewriter: () => journalsIn(folder).some((each) => each.read().waitsForRewriter),
    });
    return failure ?? { code: 0, signal: null };
  } finally {
    clearTimeout(grace);
    await killLeftovers(`TPUCHECK_MEETING=${meeting.variablesOf(0).TPUCHECK_MEETING}`);
    meeting.close();
  }
}
