/**
 * Bounds the output that one peer has not read.
 *
 * A sender that awaits `room` never gets here. Responses and change notifications wait for nobody, so that a slow
 * peer delays no other; instead that peer is disconnected. Several large results that finish together put even a fast
 * reader past the limit for a moment, so it gets a second to catch up, unless it is very far behind.
 */
import { unref, type Timer } from '../wire/timers.ts';

const CATCH_UP_MS = 1000;
const VERY_FAR = 4;

export interface Output {
  /** How much has been written and not yet sent. */
  readonly unsent: number;
  /** Disconnects the peer. */
  destroy(): void;
}

export class Backlog {
  readonly #output: Output;
  readonly #maxBytes: number;
  /** The largest message since the queue was last empty, which stands for the one being written. */
  #largest = 0;
  #deadline: Timer | undefined;

  constructor(output: Output, maxBytes: number) {
    this.#output = output;
    this.#maxBytes = maxBytes;
  }

  /** Says whether a message may be written. If not, the peer has been disconnected. */
  admits(message: string): boolean {
    const { unsent } = this.#output;
    this.#largest = unsent === 0 ? message.length : Math.max(this.#largest, message.length);
    const behind = unsent + message.length - this.#largest;
    if (behind <= this.#maxBytes) {
      clearTimeout(this.#deadline);
      this.#deadline = undefined;
    } else if (behind <= VERY_FAR * this.#maxBytes) {
      this.#deadline ??= unref(setTimeout(() => this.#checkAgain(), CATCH_UP_MS));
    } else {
      this.#output.destroy();
      return false;
    }
    return true;
  }

  #checkAgain(): void {
    this.#deadline = undefined;
    if (this.#output.unsent - this.#largest > this.#maxBytes) this.#output.destroy();
  }
}
