/**
 * Bounds the output that one peer has not read: on its connection (`maxUnsentBytes`), and as part of all that its
 * caller makes the server hold.
 *
 * A sender that awaits `room` never reaches these limits. Responses and change notifications wait for nobody, so that a
 * slow peer delays no other; instead that peer is disconnected. Several large results that finish together put even a
 * fast reader past a limit for a moment, so it gets a second to catch up, unless it is very far behind.
 */
import { unref, type Timer } from '../wire/timers.ts';
import type { Hold } from './server-usage.ts';

const CHECK_MS = 250;
const CHECKS_TO_CATCH_UP = 4;
/** How far past each limit there is no time to catch up. */
const VERY_FAR = { onConnection: 4, forCaller: 2 };
/** Less than this is not worth a timer. */
const NEGLIGIBLE_BYTES = 16 * 1024;

export interface Output {
  /** How much has been written and not yet sent. */
  readonly unsent: number;
  /** How much of other responses waits on the same connection. */
  readonly unsentBeside?: number;
  /** Disconnects the peer. */
  destroy(): void;
}

export class Backlog {
  readonly #output: Output;
  readonly #maxBytes: number;
  readonly #hold: Hold | undefined;
  /** The largest message since the queue was last empty, which stands for the one being written. */
  #largest = 0;
  #timer: Timer | undefined;
  #checksPastLimit = 0;

  constructor(output: Output, maxBytes: number, hold?: Hold) {
    this.#output = output;
    this.#maxBytes = maxBytes;
    this.#hold = hold;
  }

  /** Call this after each write, with how much was unsent before it. It may disconnect the peer. */
  afterWrite(unsentBefore: number): void {
    const { unsent, unsentBeside = 0 } = this.#output;
    this.#largest = Math.max(unsentBefore === 0 ? 0 : this.#largest, unsent - unsentBefore);
    if (unsent + unsentBeside < NEGLIGIBLE_BYTES) return;
    this.#timer ??= unref(setInterval(() => this.#check(), CHECK_MS));
    const { onConnection, forCaller } = this.#fullness();
    if (onConnection > VERY_FAR.onConnection || forCaller > VERY_FAR.forCaller) this.#disconnect();
    else if (onConnection <= 1 && forCaller <= 1) this.#checksPastLimit = 0;
  }

  #check(): void {
    if (this.#output.unsent === 0) return this.#stop();
    const { onConnection, forCaller } = this.#fullness();
    if (onConnection <= 1 && forCaller <= 1) this.#checksPastLimit = 0;
    else if (++this.#checksPastLimit > CHECKS_TO_CATCH_UP) this.#disconnect();
  }

  /** As shares of the two limits. */
  #fullness(): { onConnection: number; forCaller: number } {
    const { unsent, unsentBeside = 0 } = this.#output;
    return {
      onConnection: (unsent + unsentBeside - this.#largest) / this.#maxBytes,
      forCaller: this.#hold?.setOutput(unsent, this.#largest) ?? 0,
    };
  }

  #disconnect(): void {
    this.#stop();
    this.#output.destroy();
  }

  #stop(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
    this.#checksPastLimit = 0;
    this.#hold?.setOutput(0);
  }
}
