import { UsageError } from "../../../protocol/errors.js";
import type { Selected } from "../../../protocol/job.js";
import { isRevision } from "../../hub/names.js";
import { quote } from "../hub-name.js";
import { hubModel, type NameScope, parseModel } from "../model-name.js";
import type { Candidate } from "../resolve.js";
import { readSavedList } from "../saved-list.js";
import { delimitedRows } from "./delimited.js";
import { jsonEntries, looksLikeJson } from "./json.js";
import { ListError } from "./list-error.js";
import { readListText } from "./list-text.js";
import { type ListEntry, type OnIgnored, tableEntries } from "./table.js";
import { yamlEntries } from "./yaml.js";

/** Reads a list by its content, whatever its file name says. Throws UsageError. */
export async function readList(
  path: string,
  scope: NameScope,
  log: (line: string) => void,
): Promise<Candidate[]> {
  const onIgnored: OnIgnored = ({ line, cells }) =>
    log(`${path}:${line}: not a model, so ignored: ${quote(cells.filter(Boolean).join(" "))}`);
  try {
    const text = await readListText(path);
    const saved = readSavedList(text);
    if (saved) return saved.map((model) => ({ model, origin: "pinned" }));
    const entries = looksLikeJson(text)
      ? jsonEntries(text)
      : (yamlEntries(text, /\.ya?ml$/i.test(path)) ?? tableEntries(delimitedRows(text), onIgnored));
    if (entries.length === 0) throw new ListError("it names no models");
    return entries.map((entry) => ({ model: modelOf(entry, scope), origin: "listed" }));
  } catch (error) {
    if (!(error instanceof ListError)) throw error;
    throw new UsageError(`${error.line ? `${path}:${error.line}` : path}: ${error.message}`);
  }
}

function modelOf({ line, name, revision }: ListEntry, scope: NameScope): Selected {
  try {
    const model = parseModel(name, scope);
    if (!revision || model.source.kind !== "hub") return model;
    if (!isRevision(revision)) throw new UsageError(`${quote(revision)} is not a revision`);
    if ((model.source.revision ?? revision) !== revision) {
      throw new UsageError(`${quote(name)} disagrees with the revision ${quote(revision)}`);
    }
    return hubModel({ repo: model.source.repo, revision });
  } catch (error) {
    throw error instanceof UsageError ? new ListError(error.message, line) : error;
  }
}
