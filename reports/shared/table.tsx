import type { ComponentChildren, JSX } from "preact";
import { useMemo } from "preact/hooks";
import { formatCount } from "../../src/lib/text.js";
import { Scroller } from "./parts.js";
import { type Params, setParams } from "./url.js";

const PAGE_SIZE = 25;

export interface Column<Row> {
  title: string;
  cell: (row: Row) => ComponentChildren;
  class?: string;
  /** Makes the column sortable. Rows without a value go last, either way. */
  sortBy?: (row: Row) => number | string | undefined;
}

interface TableProps<Row> {
  rows: readonly Row[];
  columns: readonly Column<Row>[];
  class?: string;
  heading?: (column: Column<Row>) => JSX.Element;
}

function plainHeading<Row>(column: Column<Row>): JSX.Element {
  return (
    <th scope="col" class={column.class}>
      {column.title}
    </th>
  );
}

export function Table<Row>(props: TableProps<Row>): JSX.Element {
  const { rows, columns, heading = plainHeading } = props;
  return (
    <Scroller>
      <table class={props.class}>
        <thead>
          <tr>{columns.map(heading)}</tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={index}>
              {columns.map((column) => (
                <td key={column.title} class={column.class} data-title={column.title}>
                  {column.cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </Scroller>
  );
}

function sorted<Row>(
  rows: readonly Row[],
  column: Column<Row> | undefined,
  down: boolean,
): readonly Row[] {
  const sortBy = column?.sortBy;
  if (!sortBy) return rows;
  const keyed = rows.map((row) => ({ row, value: sortBy(row) }));
  keyed.sort(({ value: a }, { value: b }) => {
    if (a === b) return 0;
    if (a === undefined || b === undefined) return a === undefined ? 1 : -1;
    return a < b === down ? 1 : -1;
  });
  return keyed.map(({ row }) => row);
}

interface ListProps<Row> extends Omit<TableProps<Row>, "heading"> {
  params: Params;
  empty: string;
}

/** A table of any length. Its order and page live in the URL. */
export function List<Row>({ params, empty, ...table }: ListProps<Row>): JSX.Element {
  const down = params.sort?.startsWith("-") ?? false;
  const order = table.columns.find((column) => column.title === params.sort?.replace(/^-/, ""));
  const rows = useMemo(
    () => sorted(table.rows, order, down),
    [table.rows, params.sort, params.cell],
  );
  if (rows.length === 0)
    return (
      <p class="empty" role="status">
        {empty}
      </p>
    );

  const pages = Math.ceil(rows.length / PAGE_SIZE);
  const page = Math.min(pages, Math.max(1, Math.floor(Number(params.page)) || 1));
  const start = (page - 1) * PAGE_SIZE;
  const shown = rows.slice(start, start + PAGE_SIZE);
  // A button that was really disabled would drop the keyboard's focus at the last page.
  const turn = (step: number) => () =>
    setParams({ page: String(Math.min(pages, Math.max(1, page + step))) });

  const heading = (column: Column<Row>): JSX.Element => {
    if (!column.sortBy) return plainHeading(column);
    const direction = down ? "descending" : "ascending";
    const sort = column === order && !down ? `-${column.title}` : column.title;
    return (
      <th scope="col" class={column.class} aria-sort={column === order ? direction : undefined}>
        <button type="button" onClick={() => setParams({ sort })}>
          {column.title}
        </button>
      </th>
    );
  };
  return (
    <>
      <Table {...table} rows={shown} heading={heading} />
      <div class="pager">
        <span role="status">
          {formatCount(start + 1)}–{formatCount(start + shown.length)} of {formatCount(rows.length)}
        </span>
        {pages > 1 && (
          <>
            <button type="button" aria-disabled={page === 1} onClick={turn(-1)}>
              Previous
            </button>
            <button type="button" aria-disabled={page === pages} onClick={turn(1)}>
              Next
            </button>
          </>
        )}
      </div>
    </>
  );
}
