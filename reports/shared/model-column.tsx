import type { Named } from "../../src/compare/snapshot.js";
import type { Column } from "./table.js";
import { hrefTo } from "./url.js";

/** Links each model that has a page in this report. */
export function modelColumn<Row extends Named>(hasPage: (key: string) => boolean): Column<Row> {
  return {
    title: "Model",
    class: "wrap",
    cell: ({ id, key }) => (hasPage(key) ? <a href={hrefTo({ model: key })}>{id}</a> : id),
    sortBy: ({ id }) => id.toLowerCase(),
  };
}
