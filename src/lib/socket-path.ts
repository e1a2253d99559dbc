/** A socket's path may have 107 bytes, and TMPDIR alone may have more, so this goes by an open folder. */
export function socketPathIn(folderDescriptor: number, name: string): string {
  return `/proc/${process.pid}/fd/${folderDescriptor}/${name}`;
}
