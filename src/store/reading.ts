import { Store } from "./store.js";

export async function reading<T>(
  dataDir: string,
  read: (store: Store) => T | Promise<T>,
): Promise<T> {
  const store = Store.open(dataDir, { readonly: true });
  try {
    return await read(store);
  } finally {
    store.close();
  }
}
