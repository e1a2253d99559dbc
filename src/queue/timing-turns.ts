/** Each job that waits keeps its download from eviction, so only so many may. */
export const MOST_WAITING = 16;

/** Sees that jobs which have their verdicts wait with their timings, while others have none. */
export class TimingTurns {
  private readonly waiting: (() => Promise<void>)[] = [];

  get isFull(): boolean {
    return this.waiting.length >= MOST_WAITING;
  }

  /** Resolves when the job ends, or first calls `wait`. It never rejects after that. */
  untilVerdict(job: (wait: () => Promise<void>) => Promise<void>): Promise<void> {
    return new Promise((judged, failed) => {
      const wait = (): Promise<void> =>
        new Promise((resume) => {
          this.waiting.push(() => {
            resume();
            return ended;
          });
          judged();
        });
      const ended = job(wait);
      ended.then(judged, failed);
    });
  }

  /** Lets each finish in turn, whatever becomes of the others. */
  async finish(onError: (error: unknown) => void): Promise<void> {
    for (const resume of this.waiting.splice(0)) await resume().catch(onError);
  }
}
