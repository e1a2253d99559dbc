import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join, posix } from "node:path";
import type { OperatorSpec } from "../../protocol/job.js";
import { SAMPLE_KINDS } from "../../protocol/operators.js";
import type { SampleFault } from "../../protocol/results.js";
import { type CellKey, cellId } from "../../protocol/vocabulary.js";
import { workloadId } from "../../protocol/workloads.js";
import { commandFor, howToRun, keepFolder, REPRODUCER } from "../shared/reproducer.js";
import type { Workspace } from "../shared/workspace.js";

const SCRIPT = "repro.py";

/** One script for each way in which an operator fails. The first lies at the top of the folder. */
export class Reproducers {
  private readonly root: string;
  private readonly scripts = new Map<string, string>();
  private readonly lines: string[] = [];

  constructor(private readonly workspace: Workspace<OperatorSpec>) {
    this.root = join(workspace.folder, REPRODUCER);
  }

  /** The artifact that shows this fault, in this cell or in one like it. */
  scriptOf(cell: CellKey, fault: SampleFault): string | undefined {
    return this.scripts.get(nameOf(cell, fault));
  }

  /** `write` is given a folder, and says whether the fault showed again. */
  async add(
    cell: CellKey,
    fault: SampleFault,
    write: (folder: string) => Promise<boolean>,
  ): Promise<void> {
    const place = this.scripts.size === 0 ? "." : nameOf(cell, fault);
    const folder = join(this.root, place);
    await mkdir(folder, { recursive: true });
    if (!(await write(folder)) || !existsSync(join(folder, SCRIPT))) return;
    this.scripts.set(nameOf(cell, fault), posix.join(REPRODUCER, place, SCRIPT));
    this.lines.push(
      `${posix.join(place, SCRIPT)}: ${fault.reason} in ${cellId(cell)}, with ${SAMPLE_KINDS[fault.kind]}.`,
      `    ${fault.message}`,
      `    All samples of that cell: ${commandFor(this.workspace, cell)}`,
      "",
    );
  }

  async keep(): Promise<void> {
    const { workspace } = this;
    if (this.scripts.size === 0) return;
    const title = `How ${workspace.job.subject.id} fails.`;
    await keepFolder(workspace, this.root, [title, "", ...this.lines, ...howToRun(workspace)]);
  }
}

function nameOf(cell: CellKey, { reason, kind, op }: SampleFault): string {
  return [workloadId(cell), reason, op ?? kind].join("-").replace(/\W+/g, "-");
}
