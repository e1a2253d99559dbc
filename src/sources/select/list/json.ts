import { type Node, type ParseError, parseTree, printParseErrorCode } from "jsonc-parser";
import { withoutNonFinite } from "../../hub/model-files.js";
import {
  headsModels,
  isClearlyModel,
  isModelHeader,
  MAX_COLUMNS,
  modelColumn,
  type Row,
} from "./columns.js";
import { ListError } from "./list-error.js";
import { columnEntries, type ListEntry, type OnIgnored } from "./table.js";

const SAMPLE_RECORDS = 1000;

type LineOf = (offset: number) => number;

export function looksLikeJson(text: string): boolean {
  const firstLine = /^[ \t]*(?!\/\/|\/\*|\*)\S.*/m.exec(text)?.[0].trim() ?? "";
  return /^(\{|\[\s*($|["'{[\]]|\/[/*]))/.test(firstLine);
}

/** Reads an array of ids or of records, an object that holds one, or one record a line. */
export function jsonEntries(text: string): ListEntry[] {
  const isJsonLines = /^\s*\{.*\}[ \t]*\n\s*\{/.test(text);
  const document = isJsonLines ? `[${text.replace(/\}[ \t]*$/gm, "},")}\n]` : text;
  const source = withoutNonFinite(document);
  const lineOf = lineFinder(source);
  return treeEntries(parseOrThrow(source, lineOf), lineOf);
}

/** The models in a tree of JSON, or of YAML. */
export function treeEntries(root: Node, lineOf: LineOf): ListEntry[] {
  const items = itemsOf(root, lineOf);
  const records = items.filter((item) => item.type === "object");
  const header = [...new Set(records.flatMap((record) => [...fieldsOf(record).keys()]))];
  if (header.length > MAX_COLUMNS) throw new ListError(`its records have over ${MAX_COLUMNS} keys`);
  const rowOf = (record: Node): Row => {
    const fields = fieldsOf(record);
    return { line: lineOf(record.offset), cells: header.map((key) => textOf(fields.get(key))) };
  };
  const column = modelColumn(header, records.slice(0, SAMPLE_RECORDS).map(rowOf));
  const refuse: OnIgnored = ({ line }) => {
    throw new ListError("this record names no model", line);
  };

  return items.flatMap((item) => {
    const line = lineOf(item.offset);
    if (item.type === "object") return columnEntries(header, [rowOf(item)], column, refuse);
    if (item.type === "string") return textOf(item) ? [{ line, name: textOf(item) }] : [];
    if (item.type === "null") return [];
    throw new ListError(`expected a model's id or a record, not this ${item.type}`, line);
  });
}

function parseOrThrow(source: string, lineOf: LineOf): Node {
  const errors: ParseError[] = [];
  let root: Node | undefined;
  try {
    root = parseTree(source, errors, { allowTrailingComma: true });
  } catch {
    throw new ListError("its JSON is nested too deeply");
  }
  const [first] = errors;
  if (root && !first) return root;
  const code = first ? printParseErrorCode(first.error) : "ValueExpected";
  const cause = code.replace(/\B[A-Z]/g, " $&").toLowerCase();
  throw new ListError(`invalid JSON: ${cause}`, lineOf(first?.offset ?? 0));
}

function itemsOf(root: Node, lineOf: LineOf): Node[] {
  if (root.type === "array") return (root.children ?? []).flatMap((item) => idKeys(item) ?? item);
  const keyed = idKeys(root);
  if (keyed) return keyed;
  const fields = [...fieldsOf(root)];
  const named = fields.filter(([key]) => isModelHeader(key));
  const [, nested] = named.find(([, value]) => value.type === "object") ?? [];
  if (nested) return idKeys(nested) ?? groupedItems(nested, lineOf);
  const isArray = ([, value]: [string, Node]): boolean => value.type === "array";
  const namedArray = named.find(isArray);
  if (namedArray) return itemsOf(namedArray[1], lineOf);
  if (named.some(([key]) => key.toLowerCase() !== "name")) return [root];
  const [array, another] = fields.filter(isArray);
  if (array && !another) return itemsOf(array[1], lineOf);
  const message = 'expected an array of models, or an object with one under "models"';
  throw new ListError(message, lineOf(root.offset));
}

/** Under "models": lists by group, or records by a short name. */
function groupedItems(groups: Node, lineOf: LineOf): Node[] {
  const fields = fieldsOf(groups);
  if ([...fields.keys()].some(headsModels)) return [groups];
  return [...fields.values()].flatMap((each) =>
    each.type === "array" ? itemsOf(each, lineOf) : (idKeys(each) ?? each),
  );
}

/** An object whose keys are ids, each with its settings, as one record for each. */
function idKeys(node: Node): Node[] | undefined {
  const properties = node.type === "object" ? (node.children ?? []) : [];
  const keys = properties.map(({ children }) => textOf(children?.[0]));
  if (keys.length === 0 || !keys.every(isClearlyModel)) return undefined;
  return properties.map((property) => {
    const [key, settings] = property.children as [Node, Node?];
    const id = { ...property, children: [{ ...key, value: "model_id" }, key] };
    const more = settings?.type === "object" ? (settings.children ?? []) : [];
    return { ...property, type: "object", children: [...more, id] };
  });
}

function fieldsOf(node: Node): Map<string, Node> {
  const fields = new Map<string, Node>();
  for (const property of node.type === "object" ? (node.children ?? []) : []) {
    const [key, value] = property.children ?? [];
    if (key && value) fields.set(textOf(key), value);
  }
  return fields;
}

function textOf(node: Node | undefined): string {
  return node?.type === "string" || node?.type === "number" ? String(node.value).trim() : "";
}

export function lineFinder(source: string): LineOf {
  const breaks = Array.from(source.matchAll(/\n/g), (match) => match.index);
  return (offset) => {
    let low = 0;
    let high = breaks.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((breaks[middle] ?? 0) < offset) low = middle + 1;
      else high = middle;
    }
    return low + 1;
  };
}
