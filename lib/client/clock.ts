/** The time that the client's deadlines count. It stops while a person is logging in or answering a question. */
import { MAX_TIMER_MS } from '../protocol/backoff.ts';

/** The least that an alarm sleeps while the clock is stopped. */
const STOPPED_POLL_MS = 50;

export class Clock {
  #stops = 0;
  #stoppedAt = 0;
  #stoppedFor = 0;

  get stopped(): boolean {
    return this.#stops > 0;
  }

  now(): number {
    return (this.stopped ? this.#stoppedAt : performance.now()) - this.#stoppedFor;
  }

  async stopDuring<T>(work: () => T | Promise<T>): Promise<T> {
    if (this.#stops++ === 0) this.#stoppedAt = performance.now();
    try {
      return await work();
    } finally {
      if (--this.#stops === 0) this.#stoppedFor += performance.now() - this.#stoppedAt;
    }
  }
}

/** Its timer is only a reminder to look at the clock, so neither stopping nor postponing has to touch it. */
export class Alarm {
  readonly setAt: number;
  /** May be moved later. */
  dueAt: number;
  readonly #clock: Clock;
  readonly #ring: () => void;
  #timer: NodeJS.Timeout;

  constructor(clock: Clock, ms: number, ring: () => void) {
    this.setAt = clock.now();
    this.dueAt = this.setAt + ms;
    this.#clock = clock;
    this.#ring = ring;
    this.#timer = this.#remind(ms);
  }

  clear(): void {
    clearTimeout(this.#timer);
  }

  #remind(ms: number): NodeJS.Timeout {
    return setTimeout(() => this.#look(), Math.min(ms, MAX_TIMER_MS));
  }

  #look(): void {
    const left = Math.ceil(this.dueAt - this.#clock.now());
    if (this.#clock.stopped) this.#timer = this.#remind(Math.max(left, STOPPED_POLL_MS));
    else if (left > 0) this.#timer = this.#remind(left);
    else this.#ring();
  }
}
