import { setTimeout as sleep } from "node:timers/promises";
import { EnvHttpProxyAgent, fetch as request } from "undici";
import type { HubEnvironment } from "./environment.js";
import { HubError, networkFailure, refusalOf } from "./hub-error.js";

const RETRY_DELAYS_MS = [200, 600, 1800];
const MAX_REDIRECTS = 10;
const MAX_RATE_LIMIT_WAITS = 12;
/** The Hub's quotas reset every five minutes. */
const MAX_WAIT_SECONDS = 310;
const REPLY_DEADLINE_MS = 60_000;

/** Reads HTTP_PROXY, HTTPS_PROXY and NO_PROXY. It warns when it is made, so it waits for need. */
const dispatcher = Object.keys(process.env).some((name) => /^https?_proxy$/i.test(name))
  ? new EnvHttpProxyAgent()
  : undefined;

/** Saved logins that the Hub has rejected. Public models need none. */
const expiredLogins = new Set<string>();

/** Adds what @huggingface/hub leaves to its caller: retries, deadlines and the token's scope. */
export class HubClient {
  constructor(
    readonly environment: HubEnvironment,
    readonly notify: (line: string) => void,
    readonly signal?: AbortSignal,
  ) {}

  /** Options for the calls of @huggingface/hub. The token is added here, never passed to it. */
  get libraryOptions(): { hubUrl: string; fetch: typeof fetch } {
    return {
      hubUrl: this.environment.endpoint,
      fetch: (input) => this.get(new URL(String(input))),
    };
  }

  /** Resolves with a successful response, or throws HubError. */
  async get(url: URL, headers: Record<string, string> = {}): Promise<Response> {
    if (this.environment.offline) throw new HubError("unreachable", "HF_HUB_OFFLINE is set");
    for (let attempt = 0; ; attempt++) {
      try {
        return await this.getWithinQuota(url, headers);
      } catch (error) {
        await this.pauseBeforeRetry(error, attempt);
      }
    }
  }

  /** Throws the error, unless it may pass and attempts remain. */
  async pauseBeforeRetry(error: unknown, attempt: number): Promise<void> {
    this.signal?.throwIfAborted();
    const delayMs = RETRY_DELAYS_MS[attempt];
    const mayPass = error instanceof HubError && error.failure === "unreachable";
    if (!mayPass || delayMs === undefined) throw error;
    await sleep(delayMs, undefined, { signal: this.signal });
  }

  private get token(): string | undefined {
    const { token, isLogin } = this.environment;
    return token && isLogin && expiredLogins.has(token) ? undefined : token;
  }

  private async getWithinQuota(start: URL, headers: Record<string, string>): Promise<Response> {
    for (let waits = 0; ; waits++) {
      const { token } = this;
      const { response, url } = await this.followRedirects(start, headers);
      if (response.ok) return response;
      await response.body?.cancel();
      const refusal = refusalOf(response, url);
      if (token && this.environment.isLogin && refusal.failure === "bad-token") {
        if (!expiredLogins.has(token))
          this.notify(
            "The saved Hub login has expired, and is not used. `hf auth login` renews it.",
          );
        expiredLogins.add(token);
        return this.getWithinQuota(start, headers);
      }
      if (response.status !== 429 || waits === MAX_RATE_LIMIT_WAITS) throw refusal;
      const seconds = secondsUntilReset(response.headers) ?? 2 ** waits;
      const bounded = Math.min(Math.max(seconds, 1), MAX_WAIT_SECONDS);
      this.notify(`rate limit at ${url.host}: waiting ${Math.ceil(bounded)} s`);
      await sleep(bounded * 1000, undefined, { signal: this.signal });
    }
  }

  private async followRedirects(
    start: URL,
    headers: Record<string, string>,
  ): Promise<{ response: Response; url: URL }> {
    let url = start;
    for (let hop = 0; hop < MAX_REDIRECTS; hop++) {
      const response = await this.send(url, headers);
      const location = response.headers.get("location");
      if (response.status < 300 || response.status >= 400 || !location) return { response, url };
      await response.body?.cancel();
      url = new URL(location, url);
    }
    throw new HubError("bad-reply", `${start.host} redirects in a loop`);
  }

  private async send(url: URL, headers: Record<string, string>): Promise<Response> {
    const { token } = this;
    const authorised = token && url.origin === new URL(this.environment.endpoint).origin;
    // Only the reply's head has a deadline here; fetch itself ends a body that stalls.
    const deadline = new AbortController();
    const timer = setTimeout(() => deadline.abort(new Error("no reply")), REPLY_DEADLINE_MS);
    try {
      const response = await request(url, {
        dispatcher,
        redirect: "manual",
        headers: authorised ? { ...headers, authorization: `Bearer ${token}` } : headers,
        signal: AbortSignal.any(this.signal ? [deadline.signal, this.signal] : [deadline.signal]),
      });
      return response as unknown as Response;
    } catch (error) {
      throw networkFailure(error, url);
    } finally {
      clearTimeout(timer);
    }
  }
}

function secondsUntilReset(headers: Headers): number | undefined {
  const reset = /\bt=(\d+)/.exec(headers.get("ratelimit") ?? "")?.[1];
  const text = reset ?? headers.get("retry-after") ?? "";
  const seconds = /^\d+$/.test(text) ? Number(text) : (Date.parse(text) - Date.now()) / 1000;
  return Number.isNaN(seconds) ? undefined : seconds;
}
