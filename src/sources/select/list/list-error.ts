/** A fault in a list. The reader adds the file's name. */
export class ListError extends Error {
  override readonly name = "ListError";

  constructor(
    message: string,
    readonly line?: number,
  ) {
    super(message);
  }
}
