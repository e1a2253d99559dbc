import { closeSync, openSync, writeFileSync, writeSync } from "node:fs";

const BUFFER_LENGTH = 1 << 18;

/** A file written in many small pieces. It holds no descriptor between writes, so none can leak. */
export class TextFile {
  private buffer = "";

  constructor(
    private readonly path: string,
    start: string,
  ) {
    writeFileSync(path, start);
  }

  write(text: string): void {
    this.buffer += text;
    if (this.buffer.length > BUFFER_LENGTH) this.flush();
  }

  flush(): void {
    writeFileSync(this.path, this.buffer, { flag: "a" });
    this.buffer = "";
  }

  /** For a header whose figures are known only at the end. It must keep its length in bytes. */
  overwriteStart(start: string): void {
    const descriptor = openSync(this.path, "r+");
    try {
      writeSync(descriptor, start, 0);
    } finally {
      closeSync(descriptor);
    }
  }
}

/** A JSON object whose `models` arrive one by one, a line each, between a head and a tail. */
export class ModelsJson {
  private readonly file: TextFile;
  private separator = "\n";

  constructor(path: string, head: object) {
    this.file = new TextFile(path, `${JSON.stringify(head).slice(0, -1)},\n"models":[`);
  }

  add(json: string): void {
    this.file.write(this.separator + json);
    this.separator = ",\n";
  }

  finish(tail: object): void {
    this.file.write(`\n],\n${JSON.stringify(tail).slice(1)}\n`);
    this.file.flush();
  }
}
