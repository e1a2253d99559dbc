import type { JSX } from "preact";
import { plural } from "../../src/lib/text.js";
import { operatorName } from "../../src/protocol/operators.js";
import type { Status } from "../../src/protocol/vocabulary.js";
import type { OperatorUse } from "../../src/publish/formats.js";
import type { Level, OperatorRow } from "../../src/publish/page-data.js";
import { describeTally } from "../../src/publish/tally.js";
import { Choice, distinct, matcher, Search } from "../shared/filters.js";
import { Badge, Card, Labels } from "../shared/parts.js";
import { type Column, List } from "../shared/table.js";
import { hrefTo, type Params } from "../shared/url.js";
import { countColumn, downloads } from "./causes.js";
import { page } from "./page.js";

/** An operator that was checked, or one that only the models' graphs name. */
interface Row extends Pick<OperatorUse, "models"> {
  name: string;
  downloads: number;
  check?: OperatorRow;
  uses: OperatorUse[];
}

const TONES: Record<Level, Status> = {
  wrong: "fail",
  missing: "fail",
  unjudged: "error",
  blocked: "skip",
  right: "pass",
};
const GRAVEST_FIRST = Object.keys(TONES);

function gravity({ check }: Row): number {
  const levels = Object.values(check?.levels ?? {});
  return Math.min(GRAVEST_FIRST.length, ...levels.map((level) => GRAVEST_FIRST.indexOf(level)));
}

function joined(): Row[] {
  const named = page.operators.map((use) => ({ use, name: operatorName(use.op) }));
  const checked = page.operatorRows.map((check): Row => {
    const uses = named.flatMap(({ use, name }) => (check.aten.includes(name) ? use : []));
    return { name: check.key, ...check.dependents, check, uses };
  });
  checked.sort((a, b) => gravity(a) - gravity(b) || b.models - a.models);
  const covered = new Set(checked.flatMap(({ uses }) => uses));
  const others = page.operators
    .filter((use) => !covered.has(use))
    .map((use) => ({
      name: use.op,
      models: use.models,
      downloads: use.downloads ?? 0,
      uses: [use],
    }));
  return [...checked, ...others];
}

const ROWS = joined();
const HAS_CHECKS = page.operatorRows.length > 0;

/** The graphs' operators that a name on this page stands for. */
export function usesOf(name: string | undefined): OperatorUse[] {
  return (
    ROWS.find((row) => row.name === name)?.uses ?? page.operators.filter(({ op }) => op === name)
  );
}

export function Support({ support }: Pick<OperatorUse, "support">): JSX.Element {
  return support === "missing" ? <Badge status="fail" text="missing" /> : <span>{support}</span>;
}

const NAME: Column<Row> = {
  title: "Operator",
  class: "name",
  cell: ({ name, check }) => (
    <>
      <a href={hrefTo(check ? { view: "operators", model: name } : { op: name })}>
        <code>{name}</code>
      </a>
      <Labels labels={[...(check?.change ? [check.change] : []), ...(check?.labels ?? [])]} />
    </>
  ),
  sortBy: ({ name }) => name,
};

const LEVELS = page.run.settings.precisions.map(
  (precision): Column<Row> => ({
    title: precision,
    cell: ({ check }) => {
      const level = check?.levels[precision];
      return level ? <Badge status={TONES[level]} text={level} /> : "not checked";
    },
    sortBy: ({ check }) => check && GRAVEST_FIRST.indexOf(check.levels[precision] ?? ""),
  }),
);

const IN_MODELS: Column<Row>[] = [
  {
    title: "In TorchTPU",
    cell: ({ uses: [use] }) => use && <Support support={use.support} />,
    sortBy: ({ uses: [use] }) => use?.support,
  },
  {
    ...countColumn<Row>("Models", ({ models }) => models),
    cell: ({ name, models, check }) =>
      check && models > 0 ? <a href={hrefTo({ op: name })}>{plural(models, "model")}</a> : models,
  },
  countColumn("Downloads", (row) => row.downloads, downloads),
];

const OF_GRAPHS: Column<Row>[] = [
  countColumn("Passing models", ({ uses: [use] }) => use?.passingModels ?? 0),
  countColumn("Calls", ({ uses: [use] }) => use?.calls ?? 0),
];

const COLUMNS = HAS_CHECKS
  ? [NAME, ...LEVELS, ...(page.operators.length > 0 ? IN_MODELS : [])]
  : [NAME, ...IN_MODELS, ...OF_GRAPHS];

const SUPPORTS = distinct(page.operators.map((use) => use.support));
const VERDICTS = distinct(page.operatorRows.flatMap(({ levels }) => Object.values(levels)));

function hint(): string {
  const { operators, totals } = page;
  const counts = SUPPORTS.map(
    (kind) => `${operators.filter((use) => use.support === kind).length} ${kind}`,
  );
  const exercised = operators.filter((use) => use.passingModels > 0).length;
  return [
    totals.operators && `Checked on their own: ${describeTally(totals.operators)}.`,
    operators.length > 0 &&
      `The exported graphs use ${plural(operators.length, "operator")}: ${counts.join(", ")}. A passing model exercises ${exercised} of them. A decomposed operator runs as simpler ones.`,
  ]
    .filter(Boolean)
    .join(" ");
}

export function Operators({ params }: { params: Params }): JSX.Element {
  const { support, level, fix } = params;
  const matches = matcher(params.q);
  const ofCause = page.fixNext.find(({ title }) => title === fix)?.operators;
  const rows = ROWS.filter(
    ({ name, check, uses }) =>
      matches([name, ...(check?.aten ?? [])].join(" ").toLowerCase()) &&
      (!support || uses.some((use) => use.support === support)) &&
      (!level || Object.values(check?.levels ?? {}).includes(level as Level)) &&
      (!fix || ofCause?.includes(name)),
  );
  return (
    <>
      <h1>Operator coverage</h1>
      <Card title="ATen operators" hint={hint()}>
        <div class="filters">
          <Search params={params} hint="Search operators" />
          <Choice label="At some level" name="level" value={level} options={VERDICTS} />
          <Choice label="In TorchTPU" name="support" value={support} options={SUPPORTS} />
          <Choice label="Cause" name="fix" value={fix} options={[]} />
        </div>
        <List
          rows={rows}
          columns={COLUMNS}
          params={params}
          empty={ROWS.length > 0 ? "No operator matches." : "No model in this run was exported."}
        />
      </Card>
    </>
  );
}
