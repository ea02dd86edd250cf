/** A time limit that can be paused, because the time that a person takes to answer or to log in does not count. */
import { MAX_TIMER_MS, type Timer } from '../wire/timers.ts';

export class Deadline {
  /** The running time at which it expires. It may be raised at any time, which does not touch the timer. */
  limitMs: number;
  readonly #onExpire: () => void;
  #startedAt = performance.now();
  #pausedAt = 0;
  #pauses = 0;
  #timer: Timer | undefined;
  #cleared = false;

  constructor(limitMs: number, onExpire: () => void) {
    this.limitMs = limitMs;
    this.#onExpire = onExpire;
    this.#setTimer(limitMs);
  }

  /** How long it has run, without its pauses. */
  get elapsedMs(): number {
    return (this.#pauses > 0 ? this.#pausedAt : performance.now()) - this.#startedAt;
  }

  /** Pauses may overlap. Each needs its own `resume`. */
  pause(): void {
    if (this.#pauses++ > 0) return;
    this.#pausedAt = performance.now();
    clearTimeout(this.#timer);
  }

  resume(): void {
    if (--this.#pauses > 0) return;
    this.#startedAt += performance.now() - this.#pausedAt;
    if (!this.#cleared) this.#setTimer(this.limitMs - this.elapsedMs);
  }

  clear(): void {
    this.#cleared = true;
    clearTimeout(this.#timer);
  }

  #setTimer(ms: number): void {
    this.#timer = setTimeout(() => this.#check(), Math.min(Math.max(Math.ceil(ms), 0), MAX_TIMER_MS));
  }

  #check(): void {
    const leftMs = this.limitMs - this.elapsedMs;
    if (leftMs > 0) return this.#setTimer(leftMs);
    this.#cleared = true;
    this.#onExpire();
  }
}

/**
 * The deadlines of those who wait for requests that are not their own: for a handshake, a subscription, or the list of
 * tools. Any of those requests may need a login, so these deadlines are paused during every login.
 */
export class WaitingDeadlines {
  readonly #deadlines = new Set<Deadline>();
  #logins = 0;

  async during<T>(deadline: Deadline, waiting: Promise<T>): Promise<T> {
    this.#deadlines.add(deadline);
    if (this.#logins > 0) deadline.pause();
    try {
      return await waiting;
    } finally {
      this.#deadlines.delete(deadline);
      if (this.#logins > 0) deadline.resume();
    }
  }

  pause(): void {
    if (this.#logins++ === 0) for (const deadline of this.#deadlines) deadline.pause();
  }

  resume(): void {
    if (--this.#logins === 0) for (const deadline of this.#deadlines) deadline.resume();
  }
}
