import pLimit, { type LimitFunction } from "p-limit";
import { MOST_WAITING, splitAtVerdict } from "../timing-turns.js";

/** A job's run, and that run's place in the queue: lower goes first. */
export interface Place {
  channel: string;
  priority: number;
}

/** Resolves when the job's timings may begin, or as soon as the signal aborts. */
export type WaitForTurn = (signal: AbortSignal) => Promise<void>;

interface Waiting {
  place: Place;
  /** Resolves when the job has ended, in whatever way. */
  time(): Promise<unknown>;
}

/** Shares a worker's slots, so that a run's timings wait while the run has verdicts to give. */
export class TimingSchedule {
  private readonly slots: LimitFunction;
  private readonly unjudged = new Set<Place>();
  private readonly waiting = new Set<Waiting>();
  private catchingUp = false;

  constructor(
    concurrency: number,
    private readonly nextInQueue: () => Promise<Place | undefined>,
  ) {
    this.slots = pLimit(concurrency);
  }

  /** Resolves when the job's slot is free: with the rest of the job, if it came to wait. */
  untilVerdict(
    place: Place,
    job: (wait: WaitForTurn) => Promise<void>,
  ): Promise<{ rest?: Promise<void> }> {
    this.unjudged.add(place);
    return this.slots(async () => {
      const outcome = await splitAtVerdict((judged) =>
        job((signal) => this.wait(place, signal, judged())),
      ).finally(() => this.unjudged.delete(place));
      if (outcome.rest) await this.timeOne();
      return outcome;
    });
  }

  /** Takes the timings that are due, one slot at a time, so that an urgent job can come between. */
  async catchUp(): Promise<void> {
    if (this.catchingUp) return;
    this.catchingUp = true;
    while (this.waiting.size > 0 && (await this.slots(() => this.timeOne())));
    this.catchingUp = false;
  }

  /** Due or not, in the caller's slot. */
  async timeAll(): Promise<void> {
    for (const each of this.waiting) await each.time();
  }

  private wait(place: Place, signal: AbortSignal, ended: Promise<void>): Promise<void> {
    return new Promise((resume) => {
      const time = (): Promise<unknown> => {
        this.waiting.delete(entry);
        resume();
        return ended.catch(() => {});
      };
      const entry = { place, time };
      this.waiting.add(entry);
      signal.addEventListener("abort", time);
      if (signal.aborted) time();
    });
  }

  /** The oldest that is due. False if none is. */
  private async timeOne(): Promise<boolean> {
    // Without an answer from Redis, a timing is at worst early.
    const next = await this.nextInQueue().catch(() => undefined);
    const isDue = ({ place }: Waiting): boolean =>
      this.waiting.size > MOST_WAITING || !this.hasVerdictsAhead(place, next);
    const due = [...this.waiting].find(isDue);
    await due?.time();
    return due !== undefined;
  }

  /** A smaller run at the head of the queue may hide jobs of this one. */
  private hasVerdictsAhead({ channel, priority }: Place, next: Place | undefined): boolean {
    if (next && (next.channel === channel || next.priority < priority)) return true;
    return [...this.unjudged].some((place) => place.channel === channel);
  }
}
