type Flags = Record<string, string | string[] | number | boolean | undefined>;

/** For a person to paste. shell-quote would put a backslash before each `@`, `:` and `,`. */
export function commandLine(words: string[], flags: Flags): string {
  const given = Object.entries(flags).flatMap(([name, value]) => {
    if (value === undefined || value === false) return [];
    return value === true
      ? [`--${name}`]
      : [value].flat().flatMap((each) => [`--${name}`, String(each)]);
  });
  const quoted = (word: string): string =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return [...words, ...given].map(quoted).join(" ");
}
