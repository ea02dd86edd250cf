/**
 * The receiving end of the bus: Redis's publish and subscribe, on a connection of its own.
 *
 *   =text   the message
 *   @key    a large message, to be collected from that key
 *
 * Redis keeps nothing for a subscriber that is away. So after a break every channel is subscribed to again, and only
 * then is each listener told of the gap: what it reads in order to catch up cannot be overtaken by another lost message.
 */
import type { Stop } from '../contract.ts';
import { RedisConnection } from './connection.ts';

/** A connection that only listens would never notice that the other end has vanished. */
const PING_MS = 5000;
const RETRY_MS = 250;
const PATIENCE_MS = 5000;

export interface Subscriber {
  /** With no message: the channel works again, and some may have been missed. */
  hear(message?: string): void;
  /** The outage is a long one. */
  stranded?(): void;
}

interface Channel {
  readonly name: string;
  readonly subscribers: Set<Subscriber>;
  /** Those who have yet to be told of a gap. */
  readonly behind: Set<Subscriber>;
  subscribed?: Promise<unknown>;
}

export class Bus {
  readonly #connection: RedisConnection;
  readonly #collect: (key: string) => Promise<string | null>;
  readonly #channels = new Map<string, Channel>();
  /** Keeps messages in order while a large one is being collected. */
  #queue: Promise<void> | undefined;
  #pinger: NodeJS.Timeout | undefined;
  #retry: NodeJS.Timeout | undefined;

  constructor(url: string, collect: (key: string) => Promise<string | null>) {
    this.#collect = collect;
    this.#connection = new RedisConnection(url, {
      message: (name, text) => this.#receive(name, text),
      lost: () => {
        for (const channel of this.#channels.values()) {
          channel.subscribed = undefined;
          this.#noteGap(channel);
        }
      },
    });
  }

  async subscribe(name: string, subscriber: Subscriber): Promise<Stop> {
    const channel = this.#channels.get(name) ?? { name, subscribers: new Set(), behind: new Set() };
    this.#channels.set(name, channel);
    channel.subscribers.add(subscriber);
    this.#pinger ??= setInterval(
      () => void this.#connection.run((redis) => redis.ping()).catch(ignore),
      PING_MS,
    ).unref();
    try {
      await this.#join(channel);
    } catch (error) {
      this.#leave(channel, subscriber);
      throw error;
    }
    return () => this.#leave(channel, subscriber);
  }

  reconnect(): void {
    this.#connection.hangUp();
  }

  close(): Promise<void> {
    clearInterval(this.#pinger);
    clearTimeout(this.#retry);
    this.#channels.clear();
    return this.#connection.close();
  }

  #join(channel: Channel): Promise<unknown> {
    const joining = (channel.subscribed ??= this.#connection.run((redis) => redis.subscribe(channel.name)));
    return joining.catch((error: unknown) => {
      if (channel.subscribed === joining) channel.subscribed = undefined;
      throw error;
    });
  }

  #leave(channel: Channel, subscriber: Subscriber): void {
    channel.behind.delete(subscriber);
    if (!channel.subscribers.delete(subscriber) || channel.subscribers.size > 0) return;
    this.#channels.delete(channel.name);
    if (channel.subscribed) this.#connection.run((redis) => redis.unsubscribe(channel.name)).catch(ignore);
  }

  #receive(name: string, text: string): void {
    const channel = this.#channels.get(name);
    if (!channel) return;
    const inline = text.startsWith('=');
    if (inline && !this.#queue) return this.#deliver(channel, text.slice(1));

    const message = inline ? text.slice(1) : this.#collect(text.slice(1)).catch(() => null);
    const queue = Promise.all([message, this.#queue]).then(([collected]) => {
      if (this.#queue === queue) this.#queue = undefined;
      this.#deliver(channel, collected);
    });
    this.#queue = queue;
  }

  #deliver(channel: Channel, message: string | null): void {
    if (message === null) this.#noteGap(channel);
    else for (const subscriber of channel.subscribers) subscriber.hear(message);
  }

  #noteGap(channel: Channel): void {
    for (const subscriber of channel.subscribers) channel.behind.add(subscriber);
    this.#recoverSoon(performance.now());
  }

  #recoverSoon(since: number): void {
    this.#retry ??= setTimeout(() => void this.#recover(since), RETRY_MS);
  }

  async #recover(since: number): Promise<void> {
    const behind = (): Channel[] => [...this.#channels.values()].filter((channel) => channel.behind.size > 0);
    await Promise.all(behind().map((channel) => this.#catchUp(channel, since)));
    this.#retry = undefined;
    if (behind().length > 0) this.#recoverSoon(since);
  }

  async #catchUp(channel: Channel, since: number): Promise<void> {
    const joined = await this.#join(channel).then(
      () => true,
      () => false,
    );
    for (const subscriber of channel.behind) {
      if (joined) {
        channel.behind.delete(subscriber);
        subscriber.hear();
      } else if (performance.now() - since > PATIENCE_MS) {
        subscriber.stranded?.();
      }
    }
  }
}

/** For commands whose only failure is a broken connection, which `lost` deals with. */
function ignore(): void {}
