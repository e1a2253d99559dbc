import type { Result } from "../../src/protocol/results.js";
import type { Column } from "./table.js";
import { hrefTo } from "./url.js";

/** Links each model that has a page in this report. */
export function modelColumn<Row extends Pick<Result, "id" | "key">>(
  hasPage: (key: string) => boolean,
): Column<Row> {
  return {
    title: "Model",
    class: "wrap",
    cell: ({ id, key }) => (hasPage(key) ? <a href={hrefTo({ model: key })}>{id}</a> : id),
    sortBy: ({ id }) => id.toLowerCase(),
  };
}
