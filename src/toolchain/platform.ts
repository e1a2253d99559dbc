import { SetupError } from "./bootstrap/base.js";

const OLDEST_GLIBC_MINOR = 31;

export interface Platform {
  arch: string;
  /** Absent with another C library, as on Alpine. */
  glibc?: string;
}

function thisPlatform(): Platform {
  const { header } = process.report.getReport() as { header: { glibcVersionRuntime?: string } };
  return { arch: process.arch, glibc: header.glibcVersionRuntime };
}

/** pip would only say that it finds no version of torch-tpu. */
export function requireWheelsExist({ arch, glibc }: Platform = thisPlatform()): void {
  if (arch === "x64" && Number(glibc?.split(".")[1]) >= OLDEST_GLIBC_MINOR) return;
  const library = glibc ? `glibc ${glibc}` : "no glibc";
  throw new SetupError(
    `TorchTPU is built only for x86-64 with glibc 2.${OLDEST_GLIBC_MINOR} or newer, and this is ` +
      `${arch} with ${library}. Send the work to such a machine with --redis, or use an x86-64 container.`,
  );
}
