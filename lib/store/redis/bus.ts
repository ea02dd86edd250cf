/**
 * The receiving end of the bus: Redis's publish and subscribe, on a connection of its own.
 *
 *   =text   the message
 *   @key    a large message, to be read from that key
 *
 * Redis keeps no messages for a disconnected subscriber. After a reconnection we first subscribe to every channel
 * again, and then tell each subscriber that it may have missed some. In that order, nothing is lost while it catches
 * up.
 */
import type { Stop } from '../contract.ts';
import { RedisConnection } from './connection.ts';

/** A connection that only listens would never notice that Redis is gone, so it pings. */
const PING_MS = 1000;
const RETRY_MS = 250;
const LONG_OUTAGE_MS = 5000;

export interface Subscriber {
  /** Called with no message when the channel works again after an outage, in which messages may have been missed. */
  onMessage(message?: string): void;
  /** Called when an outage has lasted more than `LONG_OUTAGE_MS`. */
  onLongOutage?(): void;
}

interface Channel {
  readonly name: string;
  readonly subscribers: Set<Subscriber>;
  /** The subscribers that may have missed a message, and have not been told yet. */
  readonly missed: Set<Subscriber>;
  subscribed?: Promise<unknown>;
}

export class Bus {
  readonly #connection: RedisConnection;
  readonly #readLargeMessage: (key: string) => Promise<string | null>;
  readonly #channels = new Map<string, Channel>();
  /** Keeps messages in order while a large one is being read. */
  #queue: Promise<void> | undefined;
  #pingTimer: NodeJS.Timeout | undefined;
  #retryTimer: NodeJS.Timeout | undefined;

  constructor(url: string, readLargeMessage: (key: string) => Promise<string | null>) {
    this.#readLargeMessage = readLargeMessage;
    this.#connection = new RedisConnection(url, {
      onMessage: (name, text) => this.#receive(name, text),
      onLost: () => {
        for (const channel of this.#channels.values()) {
          channel.subscribed = undefined;
          this.#markMissed(channel);
        }
      },
    });
  }

  async subscribe(name: string, subscriber: Subscriber): Promise<Stop> {
    const channel = this.#channels.get(name) ?? { name, subscribers: new Set(), missed: new Set() };
    this.#channels.set(name, channel);
    channel.subscribers.add(subscriber);
    this.#pingTimer ??= setInterval(
      () => void this.#connection.run((redis) => redis.ping()).catch(ignore),
      PING_MS,
    ).unref();
    try {
      await this.#subscribeChannel(channel);
    } catch (error) {
      this.#unsubscribe(channel, subscriber);
      throw error;
    }
    return () => this.#unsubscribe(channel, subscriber);
  }

  reconnect(): void {
    this.#connection.disconnect();
  }

  close(): Promise<void> {
    clearInterval(this.#pingTimer);
    clearTimeout(this.#retryTimer);
    this.#channels.clear();
    return this.#connection.close();
  }

  #subscribeChannel(channel: Channel): Promise<unknown> {
    const subscribing = (channel.subscribed ??= this.#connection.run((redis) => redis.subscribe(channel.name)));
    return subscribing.catch((error: unknown) => {
      if (channel.subscribed === subscribing) channel.subscribed = undefined;
      throw error;
    });
  }

  #unsubscribe(channel: Channel, subscriber: Subscriber): void {
    channel.missed.delete(subscriber);
    if (!channel.subscribers.delete(subscriber) || channel.subscribers.size > 0) return;
    this.#channels.delete(channel.name);
    if (channel.subscribed) this.#connection.run((redis) => redis.unsubscribe(channel.name)).catch(ignore);
  }

  #receive(name: string, text: string): void {
    const channel = this.#channels.get(name);
    if (!channel) return;
    const inline = text.startsWith('=');
    if (inline && !this.#queue) return this.#deliver(channel, text.slice(1));

    const message = inline ? text.slice(1) : this.#readLargeMessage(text.slice(1)).catch(() => null);
    const queue = Promise.all([message, this.#queue]).then(([text]) => {
      if (this.#queue === queue) this.#queue = undefined;
      this.#deliver(channel, text);
    });
    this.#queue = queue;
  }

  #deliver(channel: Channel, message: string | null): void {
    if (message === null) this.#markMissed(channel);
    else for (const subscriber of channel.subscribers) subscriber.onMessage(message);
  }

  #markMissed(channel: Channel): void {
    for (const subscriber of channel.subscribers) channel.missed.add(subscriber);
    this.#recoverSoon(performance.now());
  }

  #recoverSoon(since: number): void {
    this.#retryTimer ??= setTimeout(() => void this.#recover(since), RETRY_MS);
  }

  async #recover(since: number): Promise<void> {
    const withGaps = (): Channel[] => [...this.#channels.values()].filter((channel) => channel.missed.size > 0);
    await Promise.all(withGaps().map((channel) => this.#resubscribe(channel, since)));
    this.#retryTimer = undefined;
    if (withGaps().length > 0) this.#recoverSoon(since);
  }

  async #resubscribe(channel: Channel, since: number): Promise<void> {
    const subscribed = await this.#subscribeChannel(channel).then(
      () => true,
      () => false,
    );
    for (const subscriber of channel.missed) {
      if (subscribed) {
        channel.missed.delete(subscriber);
        subscriber.onMessage();
      } else if (performance.now() - since > LONG_OUTAGE_MS) {
        subscriber.onLongOutage?.();
      }
    }
  }
}

/** For commands whose only failure is a broken connection, which `onLost` handles. */
function ignore(): void {}
