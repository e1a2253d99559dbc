import { open } from "node:fs/promises";

const READ_BYTES = 256 * 1024;
const TAIL_CHARACTERS = 4000;
/** The runtime prints these for every process and every compilation, healthy or not. */
const ROUTINE =
  /^(I\d{4} |WARNING: All log messages|Successfully renamed|Registered Python module|Device type: tpu|Initializing TPU|Extension modules:)|library_matcher\.h|Only using 1 device/;

/** The end of a runner's log, from a byte offset on, without the runtime's routine chatter. */
export async function logTail(path: string, from: number, most = TAIL_CHARACTERS): Promise<string> {
  const file = await open(path).catch(() => undefined);
  if (!file) return "";
  try {
    const { size } = await file.stat();
    // The fork server cuts a log that has grown too long.
    const position = Math.max(from <= size ? from : 0, size - READ_BYTES);
    const { buffer } = await file.read(Buffer.alloc(Math.max(0, size - position)), { position });
    const lines = buffer.toString().split("\n");
    const kept = lines.filter((line) => !ROUTINE.test(line));
    return kept.join("\n").trim().slice(-most);
  } finally {
    await file.close();
  }
}
