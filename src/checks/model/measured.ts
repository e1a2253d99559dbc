import { rm } from "node:fs/promises";
import { join } from "node:path";
import type { Judgement } from "../../protocol/facts.js";
import type { OutputHeader } from "../../protocol/runner.js";
import type { OutputStatistics } from "../../protocol/statistics.js";
import type { CellKey } from "../../protocol/vocabulary.js";
import { excess, judge } from "../../verdict/judge.js";
import type { Oracle } from "./oracle.js";
import type { ModelWorkspace } from "./workspace.js";

export interface Measured<Reply> {
  reply: Reply;
  outputs: OutputStatistics[];
  judgement: Judgement;
}

const GRAVITY = { fail: 3, error: 2, skip: 1, pass: 0 };

export function outputsFile(workspace: ModelWorkspace, rank: number): string {
  return join(workspace.folder, `outputs-${rank}.safetensors`);
}

/** Judges every rank's file against the one reference, and removes it. */
export async function worstRank<Reply extends { outputs: OutputHeader[] }>(
  workspace: ModelWorkspace,
  oracle: Oracle,
  replies: [Reply, ...Reply[]],
  cell: Pick<CellKey, "mode" | "precision">,
): Promise<Measured<Reply>> {
  const all: Measured<Reply>[] = [];
  for (const [rank, reply] of replies.entries()) {
    const file = outputsFile(workspace, rank);
    const outputs = await oracle.measure(file, reply.outputs, cell);
    await rm(file, { force: true });
    const judgement = judge(outputs, workspace.settings.backend);
    if (replies.length > 1) judgement.message &&= `On rank ${rank}, ${judgement.message}`;
    all.push({ reply, outputs, judgement });
  }
  const share = ({ decidedBy }: Judgement): number => (decidedBy ? excess(decidedBy) : 0);
  return all.reduce((worst, each) => {
    const [a, b] = [worst.judgement, each.judgement];
    return (GRAVITY[b.status] - GRAVITY[a.status] || share(b) - share(a)) > 0 ? each : worst;
  });
}
