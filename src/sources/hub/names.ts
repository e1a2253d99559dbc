export interface RepoRef {
  repo: string;
  /** A branch, tag or commit. Absent: the default branch. */
  revision?: string;
}

export const DEFAULT_BRANCH = "main";

const NAME_PART = /^\w(?:[\w.-]{0,94}\w)?$/;

export function isRepoId(text: string): boolean {
  const parts = text.split("/");
  return parts.length <= 2 && parts.every((part) => NAME_PART.test(part)) && !/--|\.\./.test(text);
}

export function isCommit(revision: string | undefined): revision is string {
  return revision !== undefined && /^[0-9a-f]{40}$/.test(revision);
}

export function isRevision(text: string): boolean {
  return /^[\w.+=/-]{1,200}$/.test(text) && isSafePath(text);
}

/** True for a relative path that cannot leave the folder it is joined to. */
export function isSafePath(path: string): boolean {
  return path.split("/").every((part) => !["", ".", ".."].includes(part) && !part.includes("\0"));
}

export function formatRef({ repo, revision }: RepoRef): string {
  return revision ? `${repo}@${revision}` : repo;
}
