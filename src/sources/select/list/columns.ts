import { isUrl, parseHubId } from "../hub-name.js";
import { ListError } from "./list-error.js";

export interface Row {
  line: number;
  cells: string[];
}

export const MAX_COLUMNS = 1000;

/** Best first, as `normalise` leaves them. */
const MODEL_HEADERS = [
  "modelid",
  "repoid",
  "hubid",
  "hfid",
  "model",
  "repo",
  "repository",
  "modelname",
  "reponame",
  "checkpoint",
];
/** These often head something else, such as a row number, so their values have to agree. */
const VAGUE_HEADERS = ["id", "name", "path", "url", "link"];
const REVISION_HEADERS = ["revision", "commit", "sha"];

const PREFIXED = /^(arch|op|timm|torchvision|diffusers):\S+$/i;
const FUNCTION = /^[a-z_][\w.]*:[a-z_][\w.]*$/i;

function normalise(header: string): string {
  return header.toLowerCase().replace(/[^a-z]|s$/g, "");
}

export function isModelHeader(cell: string): boolean {
  const isWords = /^[a-z][a-z _.:-]*$/i.test(cell);
  return isWords && [...MODEL_HEADERS, ...VAGUE_HEADERS].includes(normalise(cell));
}

/** A header that leaves no doubt, unlike `name`. */
export function headsModels(cell: string): boolean {
  return isModelHeader(cell) && MODEL_HEADERS.includes(normalise(cell));
}

/** Could hardly be anything but a model. */
export function isClearlyModel(cell: string): boolean {
  if (isUrl(cell)) return !/\s/.test(cell);
  if (PREFIXED.test(cell) || /^(\.{0,2}\/\S|~\/)|^[^,;|\t]+\.(py(:\w+)?|pt2)$/i.test(cell))
    return true;
  return cell.includes("/") && !/^n\/a$/i.test(cell) && couldBeModel(cell);
}

/** Also true of a bare name such as `gpt2`, and so of most single words. */
export function couldBeModel(cell: string): boolean {
  if (!/[a-z]/i.test(cell)) return false;
  const isPathOrUrl = /\/|\.py$/.test(cell) && !/[\s,;|]/.test(cell);
  return (
    isPathOrUrl || PREFIXED.test(cell) || FUNCTION.test(cell) || parseHubId(cell) !== undefined
  );
}

export function revisionColumn(header: string[]): number | undefined {
  return columnsNamed(header, REVISION_HEADERS)[0];
}

export function modelColumn(header: string[], rows: Row[]): number {
  const count = (column: number, test: (cell: string) => boolean): number =>
    rows.filter(({ cells }) => test(cells[column] ?? "")).length;
  const hasIds = (column: number): boolean => count(column, isClearlyModel) > 0;
  const hasNames = (column: number): boolean => count(column, couldBeModel) > 0;

  const named = columnsNamed(header, MODEL_HEADERS);
  const vague = columnsNamed(header, VAGUE_HEADERS);
  // A column headed "model" is never passed over for a guess, even if its values are all wrong.
  const byHeader = [...named, ...vague].find(hasIds) ?? named.find(hasNames) ?? named[0];
  if (byHeader !== undefined) return byHeader;

  const width = rows.reduce((widest, { cells }) => Math.max(widest, cells.length), 0);
  const all = Array.from({ length: width }, (_, column) => column);
  const withIds = all.filter(hasIds);
  const found = withIds.length > 0 ? withIds : (vague.length > 0 ? vague : all).filter(hasNames);
  if (found.length <= 1) return found[0] ?? 0;
  const cause =
    withIds.length > 0
      ? `columns ${withIds.map((column) => column + 1).join(" and ")} could each hold the models`
      : "no column holds owner/name ids";
  throw new ListError(`${cause}; give the right one the header "model"`, rows[0]?.line);
}

function columnsNamed(header: string[], names: string[]): number[] {
  const normalised = header.map(normalise);
  return names.map((name) => normalised.indexOf(name)).filter((column) => column >= 0);
}
