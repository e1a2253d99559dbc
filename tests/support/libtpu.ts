import { ensureToolchain } from "../../src/toolchain/toolchain.js";

/** False where the package index offers no libtpu. `npm test` then says what it left out. */
export const hasLibtpu = (await ensureToolchain({ log() {} })).libtpu !== undefined;
