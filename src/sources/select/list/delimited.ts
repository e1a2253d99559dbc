import { CsvError, parse } from "csv-parse/sync";
import { LINE_END } from "../../../lib/decode.js";
import {
  couldBeModel,
  headsModels,
  isClearlyModel,
  isModelHeader,
  MAX_COLUMNS,
  type Row,
} from "./columns.js";
import { ListError } from "./list-error.js";

const DELIMITERS = ["\t", ",", ";", "|"];
const SPACE = " ";
const SAMPLE_LINES = 200;
/** As PyTorch's benchmarks keep a model with its batch size. */
const NAME_AND_NUMBER = /^\s*[a-z.~/][^\s,;|]* +\d[^\t,;|]*$/i;

/** Splits text or CSV into trimmed cells, without comments and blank rows. */
export function delimitedRows(text: string): Row[] {
  const lines = text.split(LINE_END).map(withoutComment);
  const delimiter = chooseDelimiter(lines.filter((line) => line.trim()).slice(0, SAMPLE_LINES));
  try {
    return split(lines, delimiter);
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    const unpaired = lines.findIndex((line) => line.split('"').length % 2 === 0);
    throw new ListError("a quotation mark is never closed", unpaired + 1 || Number(error.lines));
  }
}

/** Lines are emptied, never removed, so that their numbers hold. */
function withoutComment(line: string): string {
  // A table may head its row numbers with "#".
  const isHeader = /^#[\t,;|]/.test(line) && line.split(/[\t,;|]/).some(isModelHeader);
  if (/^\s*(#|\/\/|sep=.$)/.test(line) && !isHeader) return "";
  const [, name = "", gap] = /^\s*([^\s,;|]+)\s+#(\s?)/.exec(line) ?? [];
  return name && (gap || isClearlyModel(name)) ? name : line;
}

/** The one that sets the most models free, since titles and notes defeat counting characters. */
function chooseDelimiter(sample: string[]): string {
  const spaced = sample.filter((line) => line.trim().includes(SPACE));
  // In a plain list, a space is a typing error rather than a second column.
  const isSpacedTable = sample.length > 1 && spaced.length === sample.length;
  const hasColumns = spaced.length > 0 && spaced.every((line) => NAME_AND_NUMBER.test(line));
  if (hasColumns && (spaced.length > 1 || /^\s*\S*[/_\d-]/.test(spaced[0] ?? ""))) return SPACE;
  const scored = [...DELIMITERS, ...(isSpacedTable ? [SPACE] : [])].map((delimiter) => ({
    delimiter,
    score: sample.reduce((sum, line) => sum + scoreLine(line, delimiter), 0),
  }));
  return scored.reduce((best, each) => (each.score > best.score ? each : best)).delimiter;
}

function scoreLine(line: string, delimiter: string): number {
  const cells = line.split(delimiter).map((cell) => clean(cell.replaceAll('"', "")));
  if (cells.some((cell) => isClearlyModel(cell) && !/[\t,;|]/.test(cell))) return 2;
  if (delimiter === SPACE) return cells.some(headsModels) || NAME_AND_NUMBER.test(line) ? 1 : 0;
  return cells.some(couldBeModel) ? 1 : 0;
}

function split(lines: string[], delimiter: string): Row[] {
  const rows: Row[] = [];
  const source =
    delimiter === SPACE ? lines.map((line) => line.trim().replace(/\s+/g, SPACE)) : lines;
  parse(source.join("\n"), {
    delimiter,
    record_delimiter: "\n",
    ltrim: true,
    relax_quotes: true,
    relax_column_count: true,
    skip_empty_lines: true,
    on_record: (record: string[], { lines: line }) => {
      const cells = record.map(clean);
      if (cells.length > MAX_COLUMNS) throw new ListError(`over ${MAX_COLUMNS} columns`, line);
      const isBlankOrRule = cells.every((cell) => /^[-=:+_ ]*$/.test(cell));
      if (!isBlankOrRule && !/^#./.test(cells[0] ?? "")) rows.push({ line, cells });
      return null;
    },
  });
  return rows;
}

/** Removes a bullet, a trailing comment, and the quotes of other tools. */
function clean(cell: string): string {
  return cell
    .trim()
    .replace(/^[-*\u2022]\s+|\s#.*$/g, "")
    .trim()
    .replace(/^=?["'`\u201c\u2018](.*)["'`\u201d\u2019]$/, "$1")
    .replace(/^\*\*(.*)\*\*$/, "$1")
    .trim();
}
