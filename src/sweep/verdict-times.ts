/** How long this run's verdicts took, which is all that a first run knows of its models' sizes. */
export class VerdictTimes {
  private readonly startedMs = new Map<string, number>();
  private readonly tookMs = new Map<string, number>();
  private totalMs = 0;
  private totalSize = 0;

  start(key: string, nowMs: number): void {
    this.startedMs.set(key, nowMs);
  }

  /** `size` is what the verdict was counted as. */
  end(key: string, nowMs: number, size: number): void {
    const ms = nowMs - (this.startedMs.get(key) ?? nowMs);
    if (ms <= 0) return;
    this.tookMs.set(key, ms);
    this.totalMs += ms;
    this.totalSize += size;
  }

  /** In mean verdicts. */
  sizeOf(key: string): number | undefined {
    const ms = this.tookMs.get(key);
    return ms && (ms / this.totalMs) * this.totalSize;
  }

  forget(key: string): void {
    this.startedMs.delete(key);
    this.tookMs.delete(key);
  }
}
