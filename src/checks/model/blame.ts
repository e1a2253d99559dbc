// Says where a failing cell goes wrong. Nothing found here changes a verdict.

import { readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { unlessFailed } from "../../machine/failure.js";
import { describeSpread } from "../../protocol/parallel.js";
import { type Blame, type CellResult, Site } from "../../protocol/results.js";
import type { Reply, Rule } from "../../protocol/runner.js";
import { UPDATED } from "../../protocol/statistics.js";
import { cellId, MODES, type Mode, PRECISIONS } from "../../protocol/vocabulary.js";
import { drawBehind, UNREPEATED } from "../../verdict/draws.js";
import { excess, judge } from "../../verdict/judge.js";
import { PROFILES } from "../../verdict/limit.js";
import { type Cell, CellExecutor } from "./cell-executor.js";
import { consultOracle } from "./oracle.js";
import { keepReproducer } from "./reproducer.js";

type Finding = Omit<Blame, "cell" | "durationMs" | "onlyModes">;
type Culprit = NonNullable<Reply<"tapModules">["culprit"]>;

/** Modules are compared with float32, not float64, so both sides bring their own rounding. */
const FLOOR_MULTIPLE = 3;
/** The same where both sides round to bfloat16: four of its roundings. */
const NARROW_FLOOR = 2 ** -6;

/** Errors that each stay within their own limit can pass the whole's, but not by more than this. */
const MOST_ACCUMULATED_EXCESS = 3;
/** Mismatches this close in size are taken for one fault. */
const LIKE_ERROR_RATIO = 4;
const MOST_INVESTIGATIONS = 4;

const MATH_ATTENTION = `with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
    outputs = model(*inputs)`;

const FINDINGS: Record<Culprit["finding"], (op?: string) => string> = {
  wrong: (op) => `${op} is wrong even when its inputs are right`,
  "ignores-precision": (op) => `${op} ignores the precision: its products are emitted without it`,
  extra: (op) =>
    op?.startsWith("aten::")
      ? `the device runs ${op} where the CPU does not`
      : `${op} gives other values than the model's branch for the CPU`,
  skipped: (op) => `the device skips ${op}, which the CPU runs`,
  "no-gradient": (op) => `${op} passes a gradient on the CPU, and none on the device`,
  "module-only": () => "its result is wrong even when it is fed the reference's inputs",
};

/**
 * Traces each distinct failure of a case to its operator, and notes that in the cells. Returns the
 * blame for the one that is easiest to see: the earliest mode, at the highest precision.
 */
export async function investigate(
  executor: CellExecutor,
  results: CellResult[],
  withReproducer = true,
): Promise<Blame | undefined> {
  const order = (cell: CellResult): number =>
    Number(cell.flaky ?? false) * 100 +
    MODES.indexOf(cell.mode) * 10 -
    PRECISIONS.indexOf(cell.precision);
  const failing = results
    .filter(({ status }) => status === "fail")
    .sort((a, b) => order(a) - order(b));
  const blamed = new Map<CellResult, Blame>();
  for (const cell of failing) {
    const twin = [...blamed.keys()].find((other) => failsAlike(cell, other));
    if (!twin && blamed.size < MOST_INVESTIGATIONS) {
      blamed.set(
        cell,
        await blameCell(executor, cell, results, withReproducer && blamed.size === 0),
      );
    }
    cell.op = blamed.get(twin ?? cell)?.op;
  }
  return [...blamed.values()][0];
}

function failsAlike(a: CellResult, b: CellResult): boolean {
  if (a.reason !== b.reason) return false;
  if (a.reason !== "mismatch") return a.message === b.message;
  if (a.decidedBy?.limit === 0 || b.decidedBy?.limit === 0)
    return a.decidedBy?.measure === b.decidedBy?.measure;
  const errors = [a.error ?? 0, b.error ?? 0];
  return Math.max(...errors) <= LIKE_ERROR_RATIO * Math.min(...errors);
}

async function blameCell(
  executor: CellExecutor,
  cell: CellResult,
  results: CellResult[],
  withReproducer: boolean,
): Promise<Blame> {
  const { factor, floor } = PROFILES[executor.workspace.settings.backend];
  const isNarrow = executor.oracle.case.dtype !== "float32";
  const rule = { factor, floor: isNarrow ? NARROW_FLOOR : floor * FLOOR_MULTIPLE };
  const started = performance.now();
  const finding: Finding = cell.parallel
    ? { kind: "unknown", summary: `With ${describeSpread(cell)}: ${cell.message}` }
    : await withAttentionTried(executor, cell, rule);
  const durationMs = Math.round(performance.now() - started);
  const onlyModes = modesThatFail(cell, results);
  const summary = onlyModes
    ? `${finding.summary} It fails only in ${onlyModes.join(", ")}.`
    : finding.summary;
  const blame = { ...finding, summary, onlyModes, cell: cellId(cell), durationMs };
  if (withReproducer) await keepReproducer(executor, cell, blame, rule);
  return blame;
}

/** A failure that math attention cures lies in TorchTPU's attention kernel. */
async function withAttentionTried(
  executor: CellExecutor,
  cell: CellResult,
  rule: Rule,
): Promise<Finding> {
  const { manifest, forRunner } = executor.oracle;
  const { mode, precision } = cell;
  // This comes first, since the runner forgets what it found for the reproducer once it runs another case.
  const isCured =
    manifest.attends &&
    forRunner.attention !== "math" &&
    (await passesWithMath(executor, { mode, precision }));
  const found = await findCause(executor, cell, rule);
  if (!isCured || found.kind === "vanished") return found;
  const { module = "", pass = "forward", layers } = found;
  const source = found.op?.includes("attention") ? found.source : undefined;
  const site = { module, pass, source, op: "aten::scaled_dot_product_attention" };
  const what = `${site.op} fails with TorchTPU's default kernel, and the cell passes with --attention math`;
  return { kind: "op", ...site, layers, summary: describe(site, what), workaround: MATH_ATTENTION };
}

async function passesWithMath(executor: CellExecutor, cell: Cell): Promise<boolean> {
  const { workspace, oracle } = executor;
  const attention = "math";
  if (!oracle.written.draws) return (await executor.run({ ...cell, attention })).status === "pass";
  // The two draw other masks, so each needs a reference of its own.
  await executor.stop();
  const precisions = [cell.precision];
  const own = await unlessFailed(
    consultOracle(workspace, oracle.case, () => {}, { attention, precisions }),
  );
  if (!own) return false;
  const other = new CellExecutor(workspace, own);
  const { status } = await other.run(cell).finally(() => other.stop());
  await rm(own.folder, { recursive: true });
  return status === "pass";
}

function modesThatFail({ precision }: CellResult, results: CellResult[]): Mode[] | undefined {
  const peers = results.filter((other) => other.precision === precision);
  if (!peers.some(({ status }) => status === "pass")) return undefined;
  return peers.filter(({ status }) => status === "fail").map(({ mode }) => mode);
}

function describe({ module, pass, source }: Site, what: string): string {
  // A child of nn.Sequential has only a number for a name.
  const place = module === "" ? "the model's own forward" : module.replace(/^\d+$/, "module $&");
  return `In ${place}${pass === "backward" ? ", in the backward pass" : ""}, ${what}${source ? ` (${source})` : ""}.`;
}

function explain({ finding, ...site }: Culprit): Finding {
  const ignoresPrecision = finding === "ignores-precision" || undefined;
  const summary = describe(site, FINDINGS[finding](site.op));
  return { kind: "op", ...site, ignoresPrecision, summary };
}

async function findCause(executor: CellExecutor, cell: CellResult, rule: Rule): Promise<Finding> {
  if (cell.reason === "cpu-fallback") return { kind: "unknown", summary: cell.message ?? "" };
  if (cell.reason !== "mismatch") return traceFailure(executor, cell);

  const output = cell.decidedBy?.output ?? "";
  if (UPDATED.test(output)) {
    const summary = `The optimiser's step is wrong: ${output} differs, though it was given the reference's gradients.`;
    return { kind: "op", summary };
  }
  const draw = drawBehind(cell, executor.oracle.manifest.unrepeatedDraw);
  if (draw) {
    const source = draw.site && `${draw.site.file}:${draw.site.line}`;
    const summary = `${draw.op} ${UNREPEATED[draw.rewound]}${source ? ` (${source})` : ""}.`;
    return { kind: "op", op: draw.op, source, summary };
  }
  const roundsVectorProducts =
    executor.workspace.machine.conditions.canary.roundsVectorProducts ?? false;
  const request = { ...executor.request(cell), rule, output, roundsVectorProducts };
  const tapped = await unlessFailed(
    executor.ask("tapModules", request, executor.workspace.onHost("execute")),
  );
  if (!tapped) return { kind: "unknown", summary: "This model cannot be tapped; see its log." };
  const { layers, culprit } = tapped;
  if (culprit) return { ...explain(culprit), layers };
  if (await passesWhenTapped(executor, cell)) {
    return {
      kind: "vanished",
      layers,
      summary: "The fault vanishes when the modules are tapped, or run eagerly.",
    };
  }
  if (!cell.decidedBy || excess(cell.decidedBy) > MOST_ACCUMULATED_EXCESS) {
    const summary = `The place was not found: no module is wrong by itself, and yet ${output} is far off.`;
    return { kind: "unknown", layers, summary };
  }
  return {
    kind: "accumulated",
    layers,
    summary: "No module is wrong by itself: their rounding adds up.",
  };
}

async function passesWhenTapped(executor: CellExecutor, cell: CellResult): Promise<boolean> {
  const { workspace, oracle } = executor;
  const file = join(workspace.folder, "tapped.safetensors");
  const reply = await unlessFailed(
    executor.ask("executeTapped", { ...executor.request(cell), file }),
  );
  if (!reply) return false;
  const outputs = await oracle.measure(file, reply.outputs, { ...cell, mode: "strict" });
  return judge(outputs, workspace.settings.backend).status !== "fail";
}

async function traceFailure(executor: CellExecutor, cell: CellResult): Promise<Finding> {
  const trailFile = join(await executor.workspace.newFolder(), "trail.json");
  const finished = await unlessFailed(
    executor.ask("trace", { ...executor.request(cell), trailFile }),
  );
  if (finished?.culprit) return explain(finished.culprit);
  const site = await readFile(trailFile, "utf8")
    .then((text) => Site.parse(JSON.parse(text)))
    .catch(() => undefined);
  if (site) {
    const what = `${site.op ?? "the code between operators"} ends in ${cell.reason}`;
    return { kind: "op", ...site, summary: describe(site, what) };
  }
  if (finished) return { kind: "vanished", summary: "The failure vanishes in debug mode." };
  return { kind: "unknown", summary: "The failure comes before the model's first operator." };
}
