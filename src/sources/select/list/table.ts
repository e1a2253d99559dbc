import { quote } from "../hub-name.js";
import {
  couldBeModel,
  headsModels,
  isClearlyModel,
  isModelHeader,
  modelColumn,
  type Row,
  revisionColumn,
} from "./columns.js";
import { ListError } from "./list-error.js";

export interface ListEntry {
  line: number;
  name: string;
  revision?: string;
}

/** Told of each row with content that is passed over, so that no model vanishes unseen. */
export type OnIgnored = (row: Row) => void;

/** Finds the header, if there is one, and the column of models under it. */
export function tableEntries(rows: Row[], onIgnored: OnIgnored): ListEntry[] {
  const firstId = rows.findIndex(({ cells }) => cells.some(isClearlyModel));
  const top = firstId < 0 ? rows : rows.slice(0, firstId + Number(isHeader(rows, firstId)));
  // A title such as "Models" is no header if it stops short of the ids below it.
  const idColumn = rows[firstId]?.cells.findIndex(isClearlyModel) ?? 0;
  const headerAt = top.findLastIndex(
    ({ cells }) => cells.some(isModelHeader) && cells.length > idColumn,
  );
  const header = rows[headerAt]?.cells ?? [];
  const body = rows.slice(headerAt + 1).filter(({ cells }) => cells.join() !== header.join());
  rows.slice(0, Math.max(headerAt, 0)).forEach(onIgnored);

  const [only] = body;
  if (only && rows.length === 1 && isRowOfModels(only.cells)) {
    return only.cells.map((name) => ({ line: only.line, name }));
  }
  const column = modelColumn(header, body);
  const start = headerAt < 0 ? preambleLength(body, column) : 0;
  body.slice(0, start).forEach(onIgnored);
  return columnEntries(header, body.slice(start), column, onIgnored);
}

/** A heading such as "Train/Eval" looks like an id, beside one that says where the ids are. */
function isHeader(rows: Row[], at: number): boolean {
  const column = rows[at]?.cells.findIndex(headsModels) ?? -1;
  const below = rows.slice(at + 1).map(({ cells }) => cells);
  if (column < 0) return false;
  if (below.some((cells) => isClearlyModel(cells[column] ?? ""))) return true;
  // Bare names, where the first row could also be one model with "model" for its type.
  return column === 0 || !below.some((cells) => cells.some(isClearlyModel));
}

/** Two ids or more on a file's only line; with one, the other words may be notes about it. */
function isRowOfModels(cells: string[]): boolean {
  return cells.every(couldBeModel) && cells.filter(isClearlyModel).length > 1;
}

export function columnEntries(
  header: string[],
  rows: Row[],
  column: number,
  onIgnored: OnIgnored,
): ListEntry[] {
  const revisionAt = revisionColumn(header) ?? -1;
  return rows.flatMap((row) => {
    const { line, cells } = row;
    const name = cells[column] ?? "";
    if (header.length > 0 && cells.slice(header.length).some(isClearlyModel)) {
      throw new ListError("this row has more cells than the header; put one model on a row", line);
    }
    if (name !== "" && !/^(grand |sub)?totals?:?$/i.test(name)) {
      return [{ line, name, revision: cells[revisionAt] || undefined }];
    }
    const stray = cells.find(isClearlyModel);
    if (stray) throw new ListError(`${quote(stray)} is outside the column of models`, line);
    onIgnored(row);
    return [];
  });
}

/** Counts the titles, and a header in words that we do not know, above the first model. */
function preambleLength(rows: Row[], column: number): number {
  const isNumber = (cell = ""): boolean => /^[-+]?\d[\d.,\s]*$/.test(cell);
  const start = rows.findIndex(({ cells }, index) => {
    const cell = cells[column] ?? "";
    // A misspelt id must be reported, not taken for a title.
    if (/^\d*[a-z][^\s/]*\s?\//i.test(cell) || cells.some(isClearlyModel)) return true;
    const below = rows[index + 1]?.cells ?? [];
    const headsNumbers = cells.some((each, at) => each && !isNumber(each) && isNumber(below[at]));
    return couldBeModel(cell) && !(headsNumbers && !/\d/.test(cell));
  });
  return Math.max(start, 0);
}
