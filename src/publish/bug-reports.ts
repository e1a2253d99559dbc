// For each cause, a Markdown file to paste into TorchTPU's issue tracker.
import { readFileSync } from "node:fs";
import { posix } from "node:path";
import type { Occurrence } from "../expectations/causes.js";
import { hashText } from "../lib/hash.js";
import { firstLines, plural, printable } from "../lib/text.js";
import { isOperator } from "../protocol/operators.js";
import { rerunCommand } from "../protocol/rerun.js";
import type { Run } from "../protocol/results.js";
import { cellId } from "../protocol/vocabulary.js";
import type { Store } from "../store/store.js";
import type { ReportFolder } from "./folder.js";
import type { CoverageModel, Fix } from "./formats.js";
import { markdownText } from "./markdown.js";
import { DATA_FOLDER } from "./page-data.js";

const MOST_NAMES = 30;
/** GitHub takes 65,536 characters. */
const LONGEST_SCRIPT = 30_000;
const LONGEST_MESSAGE = 4000;
const PACKAGES = ["torch-tpu", "torch", "libtpu"];

interface Example extends Pick<CoverageModel, "id" | "key" | "revision"> {
  occurrence: Occurrence;
  blame?: string;
  /** The hash of a script that needs no model. */
  script?: string;
  archive?: string;
}

/** Longer than any run of backticks inside, so that no text can close it. */
function fenced(text: string, language = "text"): string {
  const longest = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${fence}${language}\n${printable(text).trimEnd()}\n${fence}`;
}

function bullets(lines: readonly string[]): string {
  return firstLines(lines, MOST_NAMES)
    .map((line) => `- ${markdownText(line)}`)
    .join("\n");
}

function smallness({ script, archive }: Example): number {
  return script ? 2 : Number(archive !== undefined);
}

export class BugReports {
  private readonly examples = new Map<string, Example>();

  constructor(
    private readonly store: Store,
    private readonly run: Run,
    private readonly folder: ReportFolder,
  ) {}

  /** Keeps the smallest example of each cause. */
  add(result: CoverageModel, occurrences: readonly Occurrence[]): void {
    const { id, key, revision, blame, artifacts } = result;
    const blamed = result.cells.find((cell) => cellId(cell) === blame?.cell);
    for (const occurrence of occurrences) {
      const script = artifacts.find(({ name, path }) => path && name === occurrence.script);
      // A model's reproducer is that of the one cell that was blamed.
      const isShown = isOperator(result) ? script : blamed?.reason === occurrence.reason;
      const example: Example = {
        ...{ id, key, revision, occurrence },
        script: script && script.bytes < LONGEST_SCRIPT ? script.sha256 : undefined,
        ...(isShown && { archive: result.reproducer, blame: blame?.summary }),
      };
      const earlier = this.examples.get(occurrence.title);
      if (!earlier || smallness(example) > smallness(earlier))
        this.examples.set(occurrence.title, example);
    }
  }

  /** Returns the file's path in the report. */
  write(fix: Fix): string | undefined {
    const example = this.examples.get(fix.title);
    if (!example) return undefined;
    const { occurrence, blame, id } = example;
    const actual = [occurrence.message, blame].filter(Boolean).join("\n");
    const blocks = [
      `# ${markdownText(fix.title)}`,
      ...["## Versions", bullets(this.versions())],
      ...["## To reproduce", ...this.steps(example)],
      "## Expected",
      fix.reason === "mismatch"
        ? "What PyTorch's CPU gives in float64, within the rounding that this precision allows."
        : "It runs on the device, as it does on PyTorch's CPU.",
      ...["## Actual", markdownText(`${id}, in ${cellId(occurrence.cell)}:`)],
      fenced(printable(actual, LONGEST_MESSAGE)),
      ...["## Affected", bullets([...fix.models, ...(fix.operators ?? [])])],
      fix.dependents?.models && `${plural(fix.dependents.models, "model")} in this run use it.`,
    ];
    const path = posix.join(DATA_FOLDER, `bug-${hashText(fix.title).slice(0, 16)}.md`);
    this.folder.writeText(path, `${blocks.filter(Boolean).join("\n\n")}\n`);
    return path;
  }

  private versions(): string[] {
    const { conditions, backend } = this.run;
    const device =
      backend === "cpu"
        ? "No TPU: TorchTPU on OpenXLA's CPU plugin, with a TPU's matmul arithmetic"
        : conditions?.deviceKind;
    const packages = PACKAGES.map((name) => {
      const { version = "unknown", sha256 } = conditions?.packages[name] ?? {};
      return `${name} ${version}${sha256 ? `, files ${sha256.slice(0, 8)}` : ""}`;
    });
    const variables = Object.entries(conditions?.environment ?? {}).map((pair) => pair.join("="));
    return [...packages, `Python ${conditions?.python ?? "unknown"}`, ...variables, device ?? ""];
  }

  private steps(example: Example): string[] {
    const { script, archive, occurrence } = example;
    const code = script && readFileSync(this.store.artifacts.path(script), "utf8");
    if (code && !code.includes("inputs.pt")) return [fenced(code, "python")];
    const inArchive = occurrence.script ?? "reproducer/repro.py";
    return [
      ...(code ? [fenced(code, "python")] : []),
      ...(archive
        ? [
            `Attach \`${archive}\` from the report. Its README.txt says how to run \`${inArchive}\`.`,
          ]
        : []),
      fenced(rerunCommand(example, this.run, occurrence.cell), "sh"),
    ];
  }
}
