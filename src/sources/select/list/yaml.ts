import type { Node } from "jsonc-parser";
import { type Document, isAlias, isMap, isNode, isScalar, isSeq, parseAllDocuments } from "yaml";
import { LINE_END } from "../../../lib/decode.js";
import { lineFinder, treeEntries } from "./json.js";
import { ListError } from "./list-error.js";
import type { ListEntry } from "./table.js";

const FIRST_LINE = /^[ \t]*(?!#)\S.*/m;
const OPENS_YAML = /^\s*(---|%YAML|(- +)?["']?[\w./@:-]+["']?:(\s|$))/;
/** With every value a string, a commit such as 1234e56 stays as it was typed. */
const OPTIONS = { schema: "failsafe", uniqueKeys: false, prettyErrors: false } as const;

/**
 * Undefined for other text, such as a plain list under the title "Models:". `isNamedSo` turns a
 * fault in the YAML into an error, where it would otherwise only mean another format.
 */
export function yamlEntries(given: string, isNamedSo: boolean): ListEntry[] | undefined {
  const text = given
    .replace(LINE_END, "\n")
    // As it is pasted from a page, or typed with an input method or the tab key.
    .replace(/[\u00a0\uff01-\uff5e]/g, (character) => character.normalize("NFKC"))
    .replace(/^\t+/gm, (tabs) => "  ".repeat(tabs.length));
  if (!isNamedSo && !OPENS_YAML.test(FIRST_LINE.exec(text)?.[0] ?? "")) return undefined;
  const lineOf = lineFinder(text);
  const documents = [...parseAllDocuments(text, OPTIONS)];
  const [error] = documents.flatMap(({ errors }) => errors);
  if (error && isNamedSo)
    throw new ListError(`invalid YAML: ${error.message}`, lineOf(error.pos[0]));
  const roots = error ? [] : documents.map(treeOf).filter(({ type }) => type !== "null");
  if (roots.length === 0 || roots.some(isPlainText)) return undefined;
  return roots.flatMap((root) => treeEntries(root, lineOf));
}

/** Lines with no dashes read as one long value. */
function isPlainText(root: Node): boolean {
  const values = root.type === "object" ? root.children?.map(({ children }) => children?.[1]) : [];
  const [only = root, another] = values ?? [];
  return !another && only.type === "string" && (only === root || /\s/.test(only.value));
}

function treeOf(document: Document): Node {
  const anchors = new Map<string, Node>();
  const convert = (node: unknown): Node => {
    const place = { offset: (isNode(node) && node.range?.[0]) || 0, length: 0 };
    if (isAlias(node)) return anchors.get(node.source) ?? { ...place, type: "null" };
    const made: Node = { ...place, ...contentOf(node, convert) };
    if (isNode(node) && node.anchor) anchors.set(node.anchor, made);
    return made;
  };
  return convert(document.contents);
}

function contentOf(
  node: unknown,
  convert: (node: unknown) => Node,
): Pick<Node, "type" | "value" | "children"> {
  if (isSeq(node)) return { type: "array", children: node.items.map(convert) };
  if (isMap(node)) {
    const children = node.items.flatMap((pair): Node[] => {
      const [key, value] = [convert(pair.key), convert(pair.value)];
      if (key.value === "<<" && value.type === "object") return value.children ?? [];
      return [{ ...key, type: "property", children: [key, value] }];
    });
    // A repeated or merged key keeps its last value.
    const byKey = new Map(children.map((property) => [property.value, property]));
    return { type: "object", children: [...byKey.values()] };
  }
  const isEmpty = !isScalar(node) || /^(~|null|)$/i.test(String(node.value));
  return isEmpty ? { type: "null" } : { type: "string", value: node.value };
}
