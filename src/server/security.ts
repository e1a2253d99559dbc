import { createHash, timingSafeEqual } from "node:crypto";
import { isIP } from "node:net";
import type { RequestHandler } from "express";
import { HttpError } from "./http-error.js";

export function isLoopback(address: string): boolean {
  return address === "::1" || /^(::ffff:)?127\./.test(address);
}

function hostnameOf(url: string): string | undefined {
  return URL.canParse(url) ? new URL(url).hostname.replace(/^\[|\]$/g, "") : undefined;
}

/** A page that points its own DNS name at this machine could otherwise read every report. */
export function requireKnownHost(names: readonly string[]): RequestHandler {
  const known = new Set(["localhost", ...names.map((name) => name.toLowerCase())]);
  return (request, _response, next) => {
    const name = hostnameOf(`http://${request.headers.host}`);
    if (name && (isIP(name) || known.has(name))) return next();
    throw new HttpError(403, "This host name is not allowed; name it with --allow-host.");
  };
}

function sameSecret(given: string, expected: string): boolean {
  const digest = (text: string): Buffer => createHash("sha256").update(text).digest();
  return timingSafeEqual(digest(given), digest(expected));
}

export function requireWriteAccess(token: string | undefined): RequestHandler {
  return (request, response, next) => {
    // Browsers add this header to every write, and no page of ours writes.
    if (request.headers.origin !== undefined) throw new HttpError(403, "Web pages may not write.");
    if (!token) throw new HttpError(403, "Writes are off: start `serve` with TPUCHECK_TOKEN set.");
    const given = /^Bearer (.+)$/i.exec(request.headers.authorization ?? "")?.[1];
    if (given && sameSecret(given, token)) return next();
    response.set("WWW-Authenticate", "Bearer");
    throw new HttpError(401, "Send the service's token as `Authorization: Bearer TOKEN`.");
  };
}

export const safetyHeaders: RequestHandler = (_request, response, next) => {
  response.set({
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
  });
  next();
};
