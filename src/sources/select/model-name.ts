import { realpathSync, type Stats, statSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, relative, resolve } from "node:path";
import { UsageError } from "../../protocol/errors.js";
import {
  type ModelSpec,
  NamedLibrary,
  type OperatorSpec,
  type Selected,
} from "../../protocol/job.js";
import { OPERATOR_PREFIX } from "../../protocol/operators.js";
import type { RepoSummary } from "../hub/metadata.js";
import type { RepoRef } from "../hub/names.js";
import { isUrl, parseHubId, parseHubUrl, quote } from "./hub-name.js";
import { suggestion } from "./nearest.js";

export interface NameScope {
  /** Where relative paths are looked for, in order. */
  folders: string[];
  /** Empty accepts any well-formed name. */
  architectures: ReadonlySet<string>;
  operators: ReadonlySet<string>;
}

const PYTHON_MODULE = /^[\p{L}_][\p{L}\d_]*(\.[\p{L}_][\p{L}\d_]*)*$/u;
const LOOKS_LIKE_PATH = /^[./~]|\.(py|pt2)$/;

/** Reads any form of model without asking the Hub. A folder hides a Hub id of the same name. */
export function parseModel(text: string, scope: NameScope): Selected {
  if (text.trim() === "") throw new UsageError("a model's name is empty");
  if (/^arch:/i.test(text)) return architectureModel(text.slice("arch:".length), scope);
  if (/^op:/i.test(text)) return operator(text.slice(OPERATOR_PREFIX.length), scope);
  if (isUrl(text)) return hubModel(parseHubUrl(text));
  const local = localModel(text, scope.folders);
  if (local) return local;
  const named = libraryModel(text) ?? functionModel(text, scope.folders);
  if (named) return named;
  if (LOOKS_LIKE_PATH.test(text)) throw new UsageError(`no such file or folder: ${quote(text)}`);
  const ref = parseHubId(text.replace(/\/$/, ""));
  if (ref) return hubModel(ref);
  throw new UsageError(
    `${quote(text)} is not a Hub id (owner/name[@revision]), and no file or folder has that name`,
  );
}

/** The key leaves the revision out, so that a model's history runs across its commits. */
export function hubModel(ref: RepoRef): ModelSpec {
  return { id: ref.repo, key: ref.repo, source: { kind: "hub", ...ref } };
}

export function pinnedModel(summary: RepoSummary, requested?: RepoRef): ModelSpec {
  const { name, sha, downloads, task } = summary;
  const source = { kind: "hub", repo: name, revision: sha, requested } as const;
  return { id: name, key: name, source, downloads, task };
}

/** The name as it is listed, whatever its letter case. */
function listed(typed: string, names: ReadonlySet<string>, noun: string, prefix: string): string {
  const known = [...names];
  const name = names.has(typed)
    ? typed
    : known.find((each) => each.toLowerCase() === typed.toLowerCase());
  if (!name && (known.length > 0 || !/^\w[\w.-]*$/.test(typed)))
    throw new UsageError(`unknown ${noun} ${quote(typed)}${suggestion(typed, known, prefix)}`);
  return name ?? typed;
}

function architectureModel(typed: string, { architectures }: NameScope): ModelSpec {
  const type = listed(typed, architectures, "architecture", "arch:");
  return { id: `arch:${type}`, key: `arch:${type}`, source: { kind: "arch", type } };
}

/** People also write `torch.add` and `aten::add`, and `gelu` for `nn.functional.gelu`. */
function operator(typed: string, { operators }: NameScope): OperatorSpec {
  const plain = operators.has(typed) ? typed : typed.replace(/^(torch\.|aten(::|\.))/, "");
  const full = [plain, `nn.functional.${plain}`].find((each) => operators.has(each));
  const variants = [...operators].filter((each) => each.startsWith(`${plain}.`));
  if (!full && variants.length > 0) {
    const choices = variants.slice(0, 6).map((each) => OPERATOR_PREFIX + each);
    throw new UsageError(`${quote(typed)} has several entries, such as ${choices.join(", ")}`);
  }
  const name = listed(full ?? plain, operators, "operator", OPERATOR_PREFIX);
  const id = OPERATOR_PREFIX + name;
  return { id, key: id, source: { kind: "operator", name } };
}

/** timm's name has a tag where it means trained weights, which timm keeps on the Hub. */
function libraryModel(text: string): ModelSpec | undefined {
  const [, prefix = "", type = ""] = /^(\w+):(\w[\w.-]*)$/.exec(text) ?? [];
  const library = NamedLibrary.safeParse(prefix.toLowerCase()).data;
  if (!library) return undefined;
  if (library === "timm" && type.includes(".")) return hubModel({ repo: `timm/${type}` });
  const id = `${library}:${type}`;
  return { id, key: id, source: { kind: "arch", type, library } };
}

/** `file.py:function`, or `package.module:function` as Python would import it from here. */
function functionModel(text: string, folders: string[]): ModelSpec | undefined {
  const [, where = "", builder] = /^(.+):([\p{L}_][\p{L}\d_.]*)$/u.exec(text) ?? [];
  if (where.endsWith(".py")) {
    const file = localModel(where, folders);
    if (file?.source.kind !== "script") throw new UsageError(`no such file: ${quote(where)}`);
    return { id: text, key: `${file.key}:${builder}`, source: { ...file.source, builder } };
  }
  if (!PYTHON_MODULE.test(where)) return undefined;
  const source = { kind: "script", path: process.cwd(), module: where, builder } as const;
  return { id: text, key: text, source };
}

function localModel(text: string, folders: string[]): ModelSpec | undefined {
  for (const folder of folders) {
    const path = resolve(folder, text.replace(/^~(?=\/|$)/, homedir()));
    const info = statOf(path);
    if (!info) continue;
    if (!info.isDirectory() && !(info.isFile() && /\.(py|pt2)$/.test(path))) {
      const remedy = /\.(safetensors|bin|pt|pth)$|config\.json$/.test(path)
        ? `name its folder, ${quote(dirname(text))}`
        : "a list of models goes after --list";
      throw new UsageError(
        `${quote(text)} is not a model folder, a .py file or a .pt2 file; ${remedy}`,
      );
    }
    const kind = info.isDirectory() ? "folder" : "script";
    return { id: text, key: localKey(path), source: { kind, path } };
  }
  return undefined;
}

function statOf(path: string): Stats | undefined {
  try {
    return statSync(path);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "EACCES") return undefined;
    throw new UsageError(`no permission to read ${quote(path)}`);
  }
}

/**
 * Relative where possible, so that a baseline from another checkout still matches. It starts with
 * "." or "/", which no Hub id does.
 */
function localKey(path: string): string {
  const real = realpathSync(path);
  const inside = [real, path]
    .map((each) => relative(process.cwd(), each))
    .find((each) => each.split("/")[0] !== "..");
  return inside === undefined ? real : `./${inside}`;
}
