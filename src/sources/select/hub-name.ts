import { UsageError } from "../../protocol/errors.js";
import { hubEnvironment } from "../hub/environment.js";
import { isRepoId, isRevision, type RepoRef } from "../hub/names.js";

const PUBLIC_PREFIX = /^(?:(?:https?:\/\/)?(?:www\.)?(?:huggingface|hf)\.co\/|hf:\/\/)/i;
const PAGES_WITH_REVISION = ["tree", "blob", "resolve", "raw", "commit", "commits"];
const OTHER_SECTIONS = ["datasets", "spaces", "collections", "papers", "docs", "blog"];

export function isUrl(text: string): boolean {
  return PUBLIC_PREFIX.test(text) || /^[a-z]+:\/\//i.test(text);
}

/** Reads `owner/name[@revision]`; undefined if the text is not of that form. */
export function parseHubId(text: string): RepoRef | undefined {
  const [repo = "", revision, ...rest] = text.split("@");
  const valid = isRepoId(repo) && rest.length === 0;
  if (!valid || (revision !== undefined && !isRevision(revision))) return undefined;
  const isUpperCaseCommit = revision !== undefined && /^[0-9A-F]{40}$/.test(revision);
  return { repo, revision: isUpperCaseCommit ? revision.toLowerCase() : revision };
}

/** Reads the address of any of a model's pages. Nothing is ever requested from that address. */
export function parseHubUrl(text: string): RepoRef {
  const own = `${hubEnvironment().endpoint}/`;
  const prefix = text.startsWith(own) ? own : PUBLIC_PREFIX.exec(text)?.[0];
  // Credentials and queries stay out of messages, since they may hold a token.
  const address = text.replace(/[?#].*/s, "");
  const shown = quote(address.replace(/\/\/[^/]*@/, "//"));
  if (!prefix) throw new UsageError(`${shown} is not on the Hub; set HF_ENDPOINT for a mirror`);

  const parts = address.slice(prefix.length).split("/").filter(Boolean);
  if (parts[0] === "models") parts.shift();
  // The oldest models have no owner, so their pages start one part sooner.
  const isPage = (part = ""): boolean => PAGES_WITH_REVISION.includes(part);
  const nameLength = parts.length > 2 && isPage(parts[1]) && !isPage(parts[2]) ? 1 : 2;
  const repo = parts
    .slice(0, nameLength)
    .join("/")
    .replace(/\.git$/, "");
  const [page, ...rest] = parts.slice(nameLength);
  const revision = isPage(page) ? revisionOf(rest) : undefined;
  const ref = parseHubId(revision ? `${repo}@${revision}` : repo);
  if (!ref || OTHER_SECTIONS.includes(parts[0] ?? "")) {
    throw new UsageError(`${shown} is not the address of a model`);
  }
  return ref;
}

function revisionOf(parts: string[]): string | undefined {
  return parts[0] === "refs" ? parts.slice(0, 3).join("/") : parts[0]?.replace(/%2F/gi, "/");
}

/** Keeps a user's text on one short line of a message. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 200 ? `${text.slice(0, 200)}...` : text);
}
