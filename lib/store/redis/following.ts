/**
 * One follower of one stream.
 *
 *   SUBSCRIBE a channel of its own
 *   the FOLLOW script               ->  the missed events; from that instant, appends go to the channel
 *   (on the channel)                ->  "7 {the event}", "8 {the next}", "end"
 *
 * The replay and the channel come on different connections, so the channel is held back until the replay is through.
 * A short outage ends the stream only once it is over, so that the client's attempt to resume finds Redis there.
 */
import type { Follower, Stop } from '../contract.ts';
import type { Subscriber } from './bus.ts';
import type { Replay } from './scripts.ts';

const END = 'end';
const RECHECK_MS = 1000;

export class Following implements Subscriber {
  readonly #follower: Follower;
  /** How long the session has to live, in milliseconds: negative if it is gone. */
  readonly #timeLeft: () => Promise<number>;
  #position: number;
  #early: string[] | undefined = [];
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
    else this.#awaitExpiry(sessionMs);
    // Not before `follow` has resolved: an end that comes sooner says that the stream has had its last event.
    setImmediate(() => {
      const early = this.#early ?? [];
      this.#early = undefined;
      for (const message of early) this.hear(message);
    });
    return () => this.#stop();
  }

  hear(message = END): void {
    if (this.#early) return void this.#early.push(message);
    const start = `${this.#position + 1} `;
    if (!message.startsWith(start)) return this.#end();
    if (this.#unsubscribe) this.#follower.events([{ position: ++this.#position, data: message.slice(start.length) }]);
  }

  stranded(): void {
    this.hear(END);
  }

  /** Redis tells nobody when a key expires. */
  #awaitExpiry(ms: number): void {
    if (ms < 0) return this.#end();
    if (!this.#unsubscribe) return;
    const check = async (): Promise<void> => this.#awaitExpiry(await this.#timeLeft().catch(() => RECHECK_MS));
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
