import { UsageError } from "../../protocol/errors.js";

/** Host and port, for messages: the URL itself may hold a password. Throws on a bad URL. */
export function redisAddress(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const isRedis = url && ["redis:", "rediss:"].includes(url.protocol);
  if (!isRedis || url.hostname === "" || !/^(\/\d*)?$/.test(url.pathname)) {
    throw new UsageError(
      "--redis takes a URL of the form redis[s]://[USER:PASSWORD@]HOST[:PORT][/DB].",
    );
  }
  return `${url.hostname}:${url.port || 6379}`;
}
