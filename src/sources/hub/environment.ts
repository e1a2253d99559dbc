import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { EnvironmentError } from "../../protocol/errors.js";

export const PUBLIC_HUB = "https://huggingface.co";

export interface HubEnvironment {
  /** Without a trailing slash. */
  endpoint: string;
  token?: string;
  /** The token is a login that was saved, and not one that was given for this run. */
  isLogin: boolean;
  cacheDir: string;
  offline: boolean;
}

/** Reads the variables that Hugging Face's Python client reads; its JavaScript client does not. */
export function hubEnvironment(): HubEnvironment {
  const cacheRoot = pathVariable("XDG_CACHE_HOME") ?? join(homedir(), ".cache");
  const home = pathVariable("HF_HOME") ?? join(cacheRoot, "huggingface");
  return {
    endpoint: readEndpoint(),
    token: readToken(pathVariable("HF_TOKEN_PATH") ?? join(home, "token")),
    isLogin: givenToken() === undefined,
    cacheDir:
      pathVariable("HF_HUB_CACHE") ?? pathVariable("HUGGINGFACE_HUB_CACHE") ?? join(home, "hub"),
    offline: /^(1|on|yes|true)$/i.test(variable("HF_HUB_OFFLINE") ?? ""),
  };
}

function variable(name: string): string | undefined {
  return process.env[name]?.trim() || undefined;
}

function pathVariable(name: string): string | undefined {
  const value = variable(name);
  return value && resolve(value.replace(/^~(?=\/|$)/, homedir()));
}

function readEndpoint(): string {
  const text = variable("HF_ENDPOINT") ?? PUBLIC_HUB;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  // The value stays out of these messages, since it may hold a password.
  if (!url || !["http:", "https:"].includes(url.protocol)) {
    throw new EnvironmentError("HF_ENDPOINT must be a URL that starts with http:// or https://");
  }
  if (url.username || url.password) {
    throw new EnvironmentError("HF_ENDPOINT must not hold a user name or password; set HF_TOKEN");
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

function givenToken(): string | undefined {
  return variable("HF_TOKEN") ?? variable("HUGGING_FACE_HUB_TOKEN");
}

function readToken(savedFile: string): string | undefined {
  const token = givenToken() ?? readSaved(savedFile);
  // Left to fetch, a bad header value would be quoted in its error.
  if (token && !/^[!-~]+$/.test(token)) {
    throw new EnvironmentError(
      `The Hub token (HF_TOKEN or ${savedFile}) holds a space or a character that is not ASCII`,
    );
  }
  return token;
}

function readSaved(file: string): string | undefined {
  try {
    return readFileSync(file, "utf8").trim() || undefined;
  } catch {
    return undefined;
  }
}
