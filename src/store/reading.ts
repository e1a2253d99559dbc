import { EnvironmentError } from "../protocol/errors.js";
import { DAMAGED, isDamage } from "./database.js";
import { Store } from "./store.js";

export async function reading<T>(
  dataDir: string,
  read: (store: Store) => T | Promise<T>,
): Promise<T> {
  const store = Store.open(dataDir, { readonly: true });
  try {
    return await read(store);
  } catch (cause) {
    if (!isDamage(cause)) throw cause;
    throw new EnvironmentError(`Cannot read the store ${store.dataDir}: ${DAMAGED}`, { cause });
  } finally {
    store.close();
  }
}
