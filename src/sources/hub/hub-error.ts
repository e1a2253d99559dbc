export type HubFailure = "not-found" | "gated" | "bad-token" | "unreachable" | "bad-reply";

export const GATED = "it is gated: accept its terms on the Hub and set HF_TOKEN";

export class HubError extends Error {
  override readonly name = "HubError";

  /** `url` is the address that answered, after any redirects. */
  constructor(
    readonly failure: HubFailure,
    message: string,
    readonly url?: URL,
  ) {
    super(message);
  }
}

export function isHubError(error: unknown, ...failures: HubFailure[]): error is HubError {
  return error instanceof HubError && failures.includes(error.failure);
}

/** Names a refusal. No text of the server's is quoted, so it cannot echo a token into a report. */
export function refusalOf({ status, headers }: Response, url: URL): HubError {
  const code = headers.get("x-error-code");
  const detail = headers.get("x-error-message") ?? "";
  const refusal = (failure: HubFailure, message: string): HubError =>
    new HubError(failure, message, url);

  if (code === "GatedRepo") {
    return refusal("gated", GATED);
  }
  if (status === 401 && /invalid credentials|token.*(expired|invalid)/i.test(detail)) {
    return refusal("bad-token", `${url.host} rejected the token; renew or unset HF_TOKEN`);
  }
  if (code === "EgressLimitReached" || status === 402) {
    const remedy = "wait until it renews, or set HF_TOKEN to another account's";
    return refusal("bad-reply", `this account has used up its downloads at ${url.host}; ${remedy}`);
  }
  if (code === "RevisionNotFound") {
    return refusal("not-found", "the repository has no such branch, tag or commit");
  }
  if (status === 403 && /disabled/i.test(detail)) {
    return refusal("not-found", "the Hub has disabled it");
  }
  // The Hub answers 401 for both missing and private models; mirrors answer 403 or 404.
  if ([401, 403, 404, 410, 451].includes(status)) {
    return refusal("not-found", `${url.host} does not serve it (HTTP ${status})`);
  }
  const failure = status === 429 || status >= 500 ? "unreachable" : "bad-reply";
  return refusal(failure, `${url.host} answered HTTP ${status}`);
}

/** fetch reports every network fault as "fetch failed", and keeps the reason in `cause`. */
export function networkFailure(error: unknown, url: URL): HubError {
  const cause = error instanceof Error && error.cause instanceof Error ? error.cause : error;
  const { code, message } = cause as NodeJS.ErrnoException;
  return new HubError("unreachable", `cannot reach ${url.host} (${code ?? message})`, url);
}
