import type { JSX } from "preact";
import { Choice, distinct, matcher, Search } from "./filters.js";
import { type Column, List } from "./table.js";
import type { Params } from "./url.js";

interface Props<Change> {
  changes: readonly Change[];
  columns: Column<Change>[];
  labelOf(change: Change): string;
  params: Params;
}

/** What changed between two runs, by model and by kind of change. */
export function ChangeList<Change extends { id: string }>(props: Props<Change>): JSX.Element {
  const { changes, columns, labelOf, params } = props;
  const matches = matcher(params.q);
  const rows = changes.filter(
    (each) => matches(each.id.toLowerCase()) && (!params.change || params.change === labelOf(each)),
  );
  const kinds = distinct(changes.map(labelOf));
  const empty = changes.length > 0 ? "No model matches." : "No change to show.";
  return (
    <>
      <div class="filters">
        <Search params={params} hint="Search models" />
        <Choice label="Change" name="change" value={params.change} options={kinds} />
      </div>
      <List rows={rows} columns={columns} params={params} class="stacked" empty={empty} />
    </>
  );
}
