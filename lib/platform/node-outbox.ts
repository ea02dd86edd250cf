/** The writing side of a pipe or a socket: joins the writes of one tick, and says when the peer is not keeping up. */
import type { Writable } from 'node:stream';

/** Well above a burst of ordinary messages, so that only a slow reader makes a sender wait. */
const ROOM_BYTES = 256 * 1024;

export class Outbox {
  readonly #stream: Writable;
  #corked = false;
  #room: Promise<void> | undefined;

  constructor(stream: Writable) {
    this.#stream = stream;
  }

  /** Holds what is written to the stream until this tick ends. A system call costs more than all else in a call. */
  join(): void {
    if (this.#corked) return;
    this.#corked = true;
    this.#stream.cork();
    process.nextTick(() => {
      this.#corked = false;
      this.#stream.uncork();
    });
  }

  write(text: string): void {
    this.join();
    this.#stream.write(text);
  }

  /** See `Duplex.room`. */
  room(): Promise<void> | undefined {
    const stream = this.#stream;
    if (stream.writableLength < ROOM_BYTES || !stream.writableNeedDrain) return undefined;
    return (this.#room ??= new Promise((resolve) => {
      const done = (): void => {
        stream.off('drain', done).off('close', done);
        this.#room = undefined;
        resolve();
      };
      stream.on('drain', done).on('close', done);
    }));
  }
}
