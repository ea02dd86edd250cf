/**
 * Reads one stream from Redis for its follower: first the missed events, then each new one.
 *
 *   SUBSCRIBE a channel of its own
 *   the FOLLOW script               ->  the missed events; from that instant, appends go to the channel
 *   (on the channel)                ->  "7 {the event}", "8 {the next}", "end"
 *
 * The replay and the channel come on different connections, so the channel's messages are buffered until the replay
 * is delivered. After a short outage the stream is ended only when Redis is back, so that the client can resume at
 * once.
 */
import type { Follower, Stop } from '../contract.ts';
import type { Subscriber } from './bus.ts';
import type { Replay } from './scripts.ts';

const END = 'end';
const RECHECK_MS = 1000;

export class StreamReader implements Subscriber {
  readonly #follower: Follower;
  /** How long the session has to live, in milliseconds: negative if it is gone. */
  readonly #timeLeft: () => Promise<number>;
  #position: number;
  #buffered: string[] | undefined = [];
  #unsubscribe: Stop | undefined;
  #expiry: NodeJS.Timeout | undefined;

  constructor(follower: Follower, after: number, timeLeft: () => Promise<number>) {
    this.#follower = follower;
    this.#position = after;
    this.#timeLeft = timeLeft;
  }

  start([missed, finished, sessionMs]: Replay, unsubscribe: Stop): Stop {
    this.#unsubscribe = unsubscribe;
    this.#follower.events(missed.map((data) => ({ position: ++this.#position, data })));
    if (finished) this.#end();
    else this.#endAtExpiry(sessionMs);
    // Wait until `follow` has resolved, because its caller takes an earlier `end` to mean that the stream is finished.
    setImmediate(() => {
      const buffered = this.#buffered ?? [];
      this.#buffered = undefined;
      for (const message of buffered) this.onMessage(message);
    });
    return () => this.#stop();
  }

  onMessage(message = END): void {
    if (this.#buffered) return void this.#buffered.push(message);
    const start = `${this.#position + 1} `;
    if (!message.startsWith(start)) return this.#end();
    if (this.#unsubscribe) this.#follower.events([{ position: ++this.#position, data: message.slice(start.length) }]);
  }

  onLongOutage(): void {
    this.onMessage(END);
  }

  /** Redis does not announce that a key has expired, so we check when the session is due to expire. */
  #endAtExpiry(ms: number): void {
    if (ms < 0) return this.#end();
    if (!this.#unsubscribe) return;
    const check = async (): Promise<void> => this.#endAtExpiry(await this.#timeLeft().catch(() => RECHECK_MS));
    this.#expiry = setTimeout(() => void check(), ms).unref();
  }

  #end(): void {
    if (!this.#unsubscribe) return;
    this.#stop();
    this.#follower.end();
  }

  #stop(): void {
    clearTimeout(this.#expiry);
    this.#unsubscribe?.();
    this.#unsubscribe = undefined;
  }
}
