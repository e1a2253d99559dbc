import { createHash, type Hash } from "node:crypto";
import { open } from "node:fs/promises";
import type { HubClient } from "./client.js";
import { HubError, networkFailure } from "./hub-error.js";
import type { RepoFile } from "./metadata.js";

// The library's downloadFile does not check that a range was honoured, and turns a failed
// stream's error into a string, so a file's bytes are read here.

export function fileUrl(client: HubClient, repo: string, commit: string, path: string): URL {
  const escaped = path.split("/").map(encodeURIComponent).join("/");
  return new URL(`${client.environment.endpoint}/${repo}/resolve/${commit}/${escaped}`);
}

/** Writes the file to `target`, verifies it, and resolves with its checksum. */
export async function downloadVerified(
  client: HubClient,
  url: URL,
  file: RepoFile,
  target: string,
): Promise<string> {
  const hash = hashFor(file);
  const output = await open(target, "wx");
  try {
    let received = 0;
    let shownPercent = 0;
    for await (const chunk of streamBytes(client, url, file, file.size)) {
      hash.update(chunk);
      await output.appendFile(chunk);
      received += chunk.length;
      const percent = Math.floor((10 * received) / file.size) * 10;
      if (percent > shownPercent) client.notify(`${file.path} ${percent}%`);
      shownPercent = percent;
    }
    await output.datasync();
  } finally {
    await output.close();
  }
  const checksum = hash.digest("hex");
  if (file.checksum && checksum !== file.checksum) {
    throw new HubError("bad-reply", `${file.path} failed its checksum and was discarded`);
  }
  return checksum;
}

export async function downloadStart(
  client: HubClient,
  url: URL,
  file: RepoFile,
  bytes: number,
): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  for await (const chunk of streamBytes(client, url, file, Math.min(bytes, file.size))) {
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

function hashFor(file: RepoFile): Hash {
  const isGitBlob = file.checksum?.length === 40;
  return isGitBlob ? createHash("sha1").update(`blob ${file.size}\0`) : createHash("sha256");
}

/** Yields exactly the bytes before `end`, resuming after each cut for as long as that gains any. */
export async function* streamBytes(
  client: HubClient,
  url: URL,
  file: RepoFile,
  end: number,
  start = 0,
): AsyncGenerator<Uint8Array> {
  let offset = start;
  for (let attempt = 0; offset < end; attempt++) {
    const whole = offset === 0 && end === file.size;
    const response = await client.get(url, whole ? {} : { range: `bytes=${offset}-${end - 1}` });
    if (start > 0 && response.status !== 206) {
      await response.body?.cancel();
      throw new HubError("bad-reply", `${url.host} serves no part of a file, which a slice needs`);
    }
    // A server may ignore the range and start again from the first byte.
    let position = response.status === 206 ? offset : 0;
    let cause = "the reply ended early";
    try {
      for await (const chunk of response.body ?? []) {
        const wanted = chunk.subarray(Math.max(offset - position, 0), end - position);
        position += chunk.length;
        offset += wanted.length;
        if (wanted.length > 0) attempt = 0;
        yield wanted;
        if (offset === end) return;
      }
    } catch (error) {
      cause = networkFailure(error, url).message;
    }
    const message = `${file.path} was cut off after ${offset} of ${file.size} bytes: ${cause}`;
    await client.pauseBeforeRetry(new HubError("unreachable", message), attempt);
  }
}
