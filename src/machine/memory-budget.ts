/** Lets jobs run side by side while their estimates fit. One alone always runs. */
export class MemoryBudget {
  private heldBytes = 0;
  private holders = 0;
  private readonly waiting: { bytes: number; admit(): void }[] = [];

  constructor(private readonly totalBytes: number) {}

  async spend<T>(bytes: number, work: () => Promise<T>): Promise<T> {
    await new Promise<void>((admit) => {
      this.waiting.push({ bytes, admit });
      this.admitInOrder();
    });
    try {
      return await work();
    } finally {
      this.heldBytes -= bytes;
      this.holders--;
      this.admitInOrder();
    }
  }

  private admitInOrder(): void {
    for (let next = this.waiting[0]; next; next = this.waiting[0]) {
      if (this.holders > 0 && this.heldBytes + next.bytes > this.totalBytes) return;
      this.waiting.shift();
      this.heldBytes += next.bytes;
      this.holders++;
      next.admit();
    }
  }
}
