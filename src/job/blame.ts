export async function investigate(_d: unknown, _r: unknown): Promise<undefined> {
  return undefined;
}
