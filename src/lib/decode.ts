/** UTF-16 shows in its byte-order mark, or in the zero beside an ASCII letter. */
export function encodingOf([first, second]: Uint8Array): string {
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) return "utf-16le";
  if ((first === 0xfe && second === 0xff) || (first === 0 && second !== 0)) return "utf-16be";
  return "utf-8";
}

/** Bytes that are not of the encoding become U+FFFD. DOS tools end a file with Ctrl-Z. */
export function decodeText(bytes: Uint8Array): string {
  return new TextDecoder(encodingOf(bytes)).decode(bytes).replaceAll("\x1a", "");
}

/** Word processors and web pages end lines with more than a line feed. */
export const LINE_END = /\r\r?\n|[\n\r\v\f\u0085\u2028\u2029]/g;
