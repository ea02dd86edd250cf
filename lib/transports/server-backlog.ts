/**
 * Bounds the output that one peer has not read.
 *
 * A sender that awaits `room` never gets here. Responses and change notifications wait for nobody, so that a slow
 * peer delays no other; instead that peer is disconnected. Several large results that finish together put even a fast
 * reader past the limit for a moment, so it gets a second to catch up, unless it is very far behind.
 */
import type { Writable } from 'node:stream';
import { Outbox } from '../platform/node-outbox.ts';

const CATCH_UP_MS = 1000;
const VERY_FAR = 4;

export class BoundedOutbox extends Outbox {
  readonly #stream: Writable;
  readonly #maxBytes: number;
  readonly #disconnect: () => void;
  /** The largest message since the queue was last empty, which stands for the one being written. */
  #largest = 0;
  #deadline: NodeJS.Timeout | undefined;

  constructor(stream: Writable, maxBytes: number, disconnect: () => void) {
    super(stream);
    this.#stream = stream;
    this.#maxBytes = maxBytes;
    this.#disconnect = disconnect;
  }

  /** Says whether a message may be written. If not, the peer has been disconnected. */
  admits(message: string): boolean {
    const queued = this.#stream.writableLength;
    this.#largest = queued === 0 ? message.length : Math.max(this.#largest, message.length);
    const behind = queued + message.length - this.#largest;
    if (behind <= this.#maxBytes) {
      clearTimeout(this.#deadline);
      this.#deadline = undefined;
    } else if (behind <= VERY_FAR * this.#maxBytes) {
      this.#deadline ??= setTimeout(() => this.#judge(), CATCH_UP_MS).unref();
    } else {
      this.#disconnect();
      return false;
    }
    return true;
  }

  #judge(): void {
    this.#deadline = undefined;
    if (this.#stream.writableLength - this.#largest > this.#maxBytes) this.#disconnect();
  }
}
