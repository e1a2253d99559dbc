import { oneLine, printable } from "../lib/text.js";
import { isBlocked, plannedCells } from "../protocol/cells.js";
import { selectedCount } from "../protocol/checks.js";
import type { Run } from "../protocol/results.js";
import { cellId, type Status } from "../protocol/vocabulary.js";
import type { CoverageModel, Tally } from "./formats.js";
import { emptyTally, sumOf } from "./tally.js";
import { TextFile } from "./text-file.js";

/* GitLab reads files of up to 30 MB. These two limits keep a run of any size inside that. */
const MAX_CELL_CASES = 80_000;
const TEXT_BUDGET_BYTES = 8_000_000;

const HEADER_LENGTH = 200;
const ELEMENTS = { fail: "failure", error: "error", skip: "skipped" } as const;
const ENTITIES: Record<string, string> = { "&": "amp", "<": "lt", ">": "gt", '"': "quot" };

type Cell = CoverageModel["cells"][number];

function xml(text: string): string {
  return text.replace(/[&<>"]/g, (character) => `&${ENTITIES[character]};`);
}

function counts(tally: Tally): string {
  return `tests="${sumOf(tally)}" failures="${tally.fail}" errors="${tally.error}" skipped="${tally.skip}"`;
}

function header(tally: Tally): string {
  const root = `<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="tpucheck" ${counts(tally)}>`;
  return `${root.padEnd(HEADER_LENGTH)}\n`;
}

/** A known failure keeps the gate green, so it is skipped here, as pytest does with xfail. */
function caseStatus(cell: Cell): Status {
  return cell.status === "fail" && cell.knownFailure !== undefined ? "skip" : cell.status;
}

function decidingCell({ cells }: CoverageModel): Cell | undefined {
  return (
    cells.find((cell) => caseStatus(cell) === "fail") ??
    cells.find((cell) => cell.status === "error") ??
    cells.find(isBlocked) ??
    cells.find((cell) => cell.status === "fail") ??
    cells.find((cell) => cell.status === "pass") ??
    cells[0]
  );
}

/** A suite for each model and a case for each cell; in a very large run, a case for each model. */
export class JunitFile {
  private readonly file: TextFile;
  private readonly total = emptyTally();
  private readonly caseForEachCell: boolean;
  private textBytes = 0;

  constructor(
    path: string,
    private readonly run: Run,
  ) {
    this.file = new TextFile(path, header(this.total));
    this.caseForEachCell = selectedCount(run) * plannedCells(run.settings).length <= MAX_CELL_CASES;
  }

  add(model: CoverageModel): void {
    const id = xml(oneLine(model.id));
    const cells = this.caseForEachCell ? model.cells : [decidingCell(model) ?? []].flat();
    const tally = emptyTally();
    const cases = cells.map((cell) => {
      tally[caseStatus(cell)] += 1;
      this.total[caseStatus(cell)] += 1;
      const which = this.caseForEachCell ? xml(cellId(cell)) : "all cells";
      const name = `${this.run.backend} ${which}${model.slice ? " (sliced)" : ""}`;
      return `<testcase classname="${id}" name="${name}">${this.outcome(cell, model)}</testcase>\n`;
    });
    this.file.write(`<testsuite name="${id}" ${counts(tally)}>\n${cases.join("")}</testsuite>\n`);
  }

  finish(): void {
    this.file.write("</testsuites>\n");
    this.file.flush();
    this.file.overwriteStart(header(this.total));
  }

  private outcome(cell: Cell, model: CoverageModel): string {
    const status = caseStatus(cell);
    if (status === "pass") return "";
    const element = ELEMENTS[status];
    const reason = status === cell.status ? (cell.reason ?? status) : "known failure";
    const type = status === "skip" ? "" : ` type="${reason}"`;
    if (this.textBytes > TEXT_BUDGET_BYTES) return `<${element}${type} message="${reason}"/>`;

    const summary = [reason, cell.knownFailure ?? cell.message].filter(Boolean).join(": ");
    const blame = cell.status === "fail" ? model.blame?.summary : undefined;
    // GitLab shows only the element's text, and Jenkins leads with the attribute.
    const detail = [cell.message, blame, cell.logTail?.slice(-2000)].filter(Boolean).join("\n\n");
    const body = status === "skip" ? "" : xml(printable(detail, 6000));
    const text = `<${element}${type} message="${xml(oneLine(summary, 300))}">${body}</${element}>`;
    this.textBytes += Buffer.byteLength(text);
    return text;
  }
}
