import { useEffect, useState } from "preact/hooks";

/** The page's whole state. It lives in the fragment, which needs no server. */
export type Params = Partial<Record<string, string>>;

function readParams(): Params {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export function hrefTo(params: Params): string {
  const set = Object.entries(params).filter((entry): entry is [string, string] => !!entry[1]);
  return `#${new URLSearchParams(set)}`;
}

export function hrefWith(changes: Params): string {
  return hrefTo({ ...readParams(), ...changes });
}

/** For typing and filtering, which should not fill the Back button's history. */
export function setParams(changes: Params): void {
  location.replace(hrefWith({ page: undefined, ...changes }));
  dispatchEvent(new Event("hashchange"));
}

export function useParams(): Params {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const update = (): void => setHash(location.hash);
    update();
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  return Object.fromEntries(new URLSearchParams(hash.slice(1)));
}
