/**
 * One connection to Redis that fails rather than waits.
 *
 * By default, ioredis queues commands during an outage and repeats those that were in flight, so a request would
 * hang and an event could be logged twice. Here an ioredis client lives as long as its socket. When the socket breaks
 * or times out, its commands reject, and the next command connects again: recovery needs no timer and no state.
 */
import { createHash } from 'node:crypto';
import { isIP } from 'node:net';
import type { Redis } from 'ioredis';
import { parseAddress, type Address } from './address.ts';
import loadIoredis from './ioredis.cts';

/** For connecting, and for each reply. */
const TIMEOUT_MS = 5000;
/** Firewalls and NATs forget a connection that is idle for minutes. */
const KEEP_ALIVE_MS = 30_000;
const NOT_INSTALLED = 'Using Redis needs the package ioredis, which is not installed. Run: npm install ioredis';

export type Argument = string | number | Buffer;

export interface ConnectionEvents {
  /** Something was published on a channel to which this connection has subscribed. */
  onMessage?(channel: string, text: string): void;
  /** A working socket has ended, and its subscriptions with it. Not called for `close`. */
  onLost?(): void;
  /**
   * Redis has turned read-only. After a failover the old primary stays up, while its host name now points to the new
   * one.
   */
  onReadOnly?(): void;
}

/** A Lua script, which Redis runs atomically. Its text is sent once per socket. */
export class Script {
  readonly lua: string;
  readonly name: string;

  constructor(lua: string) {
    this.lua = lua;
    this.name = `script${createHash('sha1').update(lua).digest('hex')}`;
  }
}

export class RedisConnection {
  readonly #address: Address;
  readonly #events: ConnectionEvents;
  readonly #inFlight = new Set<Promise<unknown>>();
  #client: Promise<Redis> | undefined;
  #connected: Redis | undefined;
  #closed = false;

  /** Throws at once if the URL is bad or ioredis is not installed. It does not connect until the first command. */
  constructor(url: string, events: ConnectionEvents = {}) {
    this.#address = parseAddress(url);
    this.#events = events;
    if (isIoredisMissing()) throw new Error(NOT_INSTALLED);
  }

  /** Commands are sent in the order of these calls. One that rejects may or may not have had its effect. */
  async run<T>(command: (redis: Redis) => Promise<T>): Promise<T> {
    if (this.#closed) throw this.#failure('the connection has been closed');
    const reply = (this.#client ??= this.#connectOrForget()).then((redis) =>
      command(corked(redis)).catch((error: Error) => {
        const readOnly = redis === this.#connected && error.message.includes('READONLY');
        if (readOnly || error.name !== 'ReplyError') this.#drop(redis);
        if (readOnly) this.#events.onReadOnly?.();
        throw this.#failure(error);
      }),
    );
    this.#inFlight.add(reply);
    try {
      return await reply;
    } finally {
      this.#inFlight.delete(reply);
    }
  }

  evaluate<T>({ name, lua }: Script, keys: readonly string[], args: readonly Argument[]): Promise<T> {
    return this.run((redis) => {
      if (!(name in redis)) redis.defineCommand(name, { lua });
      const scripts = redis as unknown as Record<string, (...args: unknown[]) => Promise<T>>;
      return scripts[name]!(keys.length, keys, args);
    });
  }

  /** Lets the commands already given finish, and leaves nothing that keeps the process alive. */
  async close(): Promise<void> {
    this.#closed = true;
    await Promise.allSettled(this.#inFlight);
    this.disconnect();
  }

  /** Ends the socket as if it had broken. */
  disconnect(): void {
    if (this.#connected) this.#drop(this.#connected);
  }

  #connectOrForget(): Promise<Redis> {
    return this.#connect().catch((cause: unknown) => {
      this.#client = undefined;
      throw this.#failure(cause);
    });
  }

  async #connect(): Promise<Redis> {
    const ioredis = loadIoredis();
    if (!ioredis) throw new Error(NOT_INSTALLED);
    const { secure, ...address } = this.#address;
    const redis = new ioredis.default({
      ...address,
      family: 0,
      tls: secure ? { servername: isIP(address.host) ? undefined : address.host } : undefined,
      protocol: 2,
      connectionName: `mcpwire-${process.pid}`,
      lazyConnect: true,
      retryStrategy: () => null,
      enableOfflineQueue: false,
      // The ready check would wait for as long as Redis takes to load its data. Without it, commands are refused
      // meanwhile.
      enableReadyCheck: false,
      keepAlive: KEEP_ALIVE_MS,
      connectTimeout: TIMEOUT_MS,
      commandTimeout: TIMEOUT_MS,
    });
    // The cause comes only as an event. If the database does not exist, `connect` even resolves, and uses database 0.
    let cause: unknown;
    redis.on('error', (error) => (cause ??= error));
    await redis.connect().catch((error: unknown) => (cause ??= error));
    if (cause !== undefined) {
      redis.stream?.destroy();
      throw cause;
    }

    redis.on('message', (channel: string, text: string) => this.#events.onMessage?.(channel, text));
    redis.stream.once('close', () => this.#drop(redis));
    return (this.#connected = redis);
  }

  #drop(redis: Redis): void {
    if (redis !== this.#connected) return;
    this.#client = this.#connected = undefined;
    redis.stream.destroy();
    if (!this.#closed) this.#events.onLost?.();
  }

  /** Only the text of ioredis's error is kept: the error itself holds the command's arguments, those of AUTH too. */
  #failure(cause: unknown): Error {
    const { host, port, password } = this.#address;
    // A name with several addresses fails with an AggregateError, which has a code and no message.
    const text = cause instanceof Error ? cause.message || String((cause as { code?: string }).code) : String(cause);
    // Redis quotes the arguments of a command that it does not know, and may cut them short.
    const reason = text.replace(/, with args beginning with.*/s, '');
    return new Error(
      `Redis at ${host}:${port} failed: ${password ? reason.replaceAll(password, '[redacted]') : reason}`,
    );
  }
}

/** Joins the commands of one turn into one write: one system call here and, if Redis is durable, one sync there. */
function corked(redis: Redis): Redis {
  const { stream } = redis;
  if (!stream.writableCorked) {
    stream.cork();
    setImmediate(() => stream.uncork());
  }
  return redis;
}

function isIoredisMissing(): boolean {
  try {
    return !loadIoredis();
  } catch {
    // It is loaded again for each attempt to connect, which then fails with the cause.
    return false;
  }
}
