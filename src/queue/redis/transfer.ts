import { createReadStream, statSync } from "node:fs";
import { hashFile } from "../../lib/hash.js";
import type { Artifacts, SavedArtifact } from "../../store/artifacts.js";
import { CHUNK_BYTES, type Channel } from "./channel.js";

/** Puts a deadline and an abort signal on a Redis command. */
export type Guard = <T>(command: () => Promise<T>) => Promise<T>;

/** Sends a worker's file to the coordinator, unless it has that content already. */
export async function sendArtifact(
  channel: Channel,
  path: string,
  guard: Guard,
): Promise<SavedArtifact> {
  const [sha256, bytes] = [await hashFile(path), statSync(path).size];
  if (await guard(() => channel.hasArtifact(sha256))) return { sha256, bytes };

  let chunks = 0;
  for await (const chunk of createReadStream(path, { highWaterMark: CHUNK_BYTES })) {
    await guard(() => channel.putChunk(sha256, chunks, chunk));
    chunks += 1;
  }
  await guard(() => channel.post({ type: "artifact", sha256, chunks }));
  return { sha256, bytes };
}

/** Moves an artifact from Redis to the store. False if what arrived has another hash. */
export async function receiveArtifact(
  channel: Channel,
  { sha256, chunks }: { sha256: string; chunks: number },
  artifacts: Artifacts,
  guard: Guard,
): Promise<boolean> {
  async function* download(): AsyncIterable<Buffer> {
    for (let index = 0; index < chunks; index += 1) {
      const chunk = await guard(() => channel.getChunk(sha256, index));
      if (!chunk) return;
      yield chunk;
    }
  }
  // The store names a file by its true hash, so damaged content cannot pose as this artifact.
  const stored = artifacts.renew(sha256) || (await artifacts.add(download())).sha256 === sha256;
  await guard(() => channel.dropChunks(sha256, chunks, stored));
  return stored;
}
