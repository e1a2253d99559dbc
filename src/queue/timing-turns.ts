/** Each job that waits keeps its download from eviction, so only so many may. */
export const MOST_WAITING = 16;

/**
 * Resolves when the job ends, or when it first calls `judged`, which gives it the promise of its
 * own end. That promise is then the `rest`, and carries any later failure.
 */
export function splitAtVerdict(
  job: (judged: () => Promise<void>) => Promise<void>,
): Promise<{ rest?: Promise<void> }> {
  return new Promise((resolve, reject) => {
    const judged = (): Promise<void> => {
      resolve({ rest: ended });
      return ended;
    };
    // A tick later, since a job may be judged at once.
    const ended: Promise<void> = Promise.resolve(judged).then(job);
    ended.then(() => resolve({}), reject);
  });
}

/** Sees that jobs which have their verdicts wait with their timings, while others have none. */
export class TimingTurns {
  private readonly waiting: (() => Promise<void>)[] = [];

  get isFull(): boolean {
    return this.waiting.length >= MOST_WAITING;
  }

  /** Resolves when the job ends, or first calls `wait`. It never rejects after that. */
  async untilVerdict(job: (wait: () => Promise<void>) => Promise<void>): Promise<void> {
    await splitAtVerdict((judged) => job(() => this.wait(judged())));
  }

  /** Lets each finish in turn, whatever becomes of the others. */
  async finish(onError: (error: unknown) => void): Promise<void> {
    for (const resume of this.waiting.splice(0)) await resume().catch(onError);
  }

  private wait(ended: Promise<void>): Promise<void> {
    return new Promise((resume) => {
      this.waiting.push(() => {
        resume();
        return ended;
      });
    });
  }
}
