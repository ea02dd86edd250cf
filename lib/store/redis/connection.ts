/**
 * One connection to Redis that fails rather than waits.
 *
 * Left to itself, ioredis queues commands through an outage and repeats those that were in flight, so a request would
 * hang and an event could be logged twice. Here an ioredis client lives as long as its socket. When that breaks or
 * falls silent its commands reject, and the next command dials anew: recovery needs no timer and no state.
 */
import { createHash } from 'node:crypto';
import { createRequire } from 'node:module';
import { isIP } from 'node:net';
import type { Redis } from 'ioredis';
import { parseAddress, type Address } from './address.ts';

/** For connecting, and for each reply. */
const TIMEOUT_MS = 5000;
/** Firewalls and NATs forget a connection that is idle for minutes. */
const KEEP_ALIVE_MS = 30_000;

export type Argument = string | number | Buffer;

export interface ConnectionEvents {
  /** Something was published on a channel to which this connection has subscribed. */
  message?(channel: string, text: string): void;
  /** A working socket has ended, and its subscriptions with it. Not called for `close`. */
  lost?(): void;
  /** Redis has turned read-only. After a failover the old primary stays up, while its name leads to the new one. */
  demoted?(): void;
}

/** A Lua script, which Redis runs with nothing in between. Its text is sent once per socket. */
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
  readonly #underway = new Set<Promise<unknown>>();
  #client: Promise<Redis> | undefined;
  #connected: Redis | undefined;
  #closed = false;

  /** Throws at once if the URL is bad or ioredis is not installed. Nothing is loaded or dialled until the first command. */
  constructor(url: string, events: ConnectionEvents = {}) {
    this.#address = parseAddress(url);
    this.#events = events;
    requireIoredis();
  }

  /** Commands are sent in the order of these calls. One that rejects may or may not have had its effect. */
  async run<T>(command: (redis: Redis) => Promise<T>): Promise<T> {
    if (this.#closed) throw this.#failure('the connection has been closed');
    const reply = (this.#client ??= this.#dial()).then((redis) =>
      command(corked(redis)).catch((error: Error) => {
        const demoted = redis === this.#connected && error.message.includes('READONLY');
        if (demoted || error.name !== 'ReplyError') this.#drop(redis);
        if (demoted) this.#events.demoted?.();
        throw this.#failure(error);
      }),
    );
    this.#underway.add(reply);
    try {
      return await reply;
    } finally {
      this.#underway.delete(reply);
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
    await Promise.allSettled(this.#underway);
    this.hangUp();
  }

  /** Ends the socket as if it had broken. */
  hangUp(): void {
    if (this.#connected) this.#drop(this.#connected);
  }

  async #dial(): Promise<Redis> {
    const { default: ioredis } = await import('ioredis');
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
      // It would wait for as long as Redis takes to load its data. Without it, commands are refused meanwhile.
      enableReadyCheck: false,
      keepAlive: KEEP_ALIVE_MS,
      connectTimeout: TIMEOUT_MS,
      commandTimeout: TIMEOUT_MS,
    });
    // `connect` rejects with no cause, and even resolves, on database 0, if the one asked for does not exist.
    let cause: unknown;
    redis.on('error', (error) => (cause ??= error));
    await redis.connect().catch((error: unknown) => (cause ??= error));
    if (cause !== undefined) {
      redis.stream?.destroy();
      this.#client = undefined;
      throw this.#failure(cause);
    }

    redis.on('message', (channel: string, text: string) => this.#events.message?.(channel, text));
    redis.stream.once('close', () => this.#drop(redis));
    return (this.#connected = redis);
  }

  #drop(redis: Redis): void {
    if (redis !== this.#connected) return;
    this.#client = this.#connected = undefined;
    redis.stream.destroy();
    if (!this.#closed) this.#events.lost?.();
  }

  /** Only the text of ioredis's error is kept: the error itself holds the command's arguments, those of AUTH too. */
  #failure(cause: unknown): Error {
    const { host, port, password } = this.#address;
    // A name with several addresses fails with an AggregateError, which has a code and no message.
    const text = cause instanceof Error ? cause.message || String((cause as { code?: string }).code) : String(cause);
    // Redis quotes the arguments of a command that it does not know, and may cut them short.
    const said = text.replace(/, with args beginning with.*/s, '');
    return new Error(`Redis at ${host}:${port} failed: ${password ? said.replaceAll(password, '[redacted]') : said}`);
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

function requireIoredis(): void {
  try {
    createRequire(import.meta.url).resolve('ioredis');
  } catch {
    throw new Error('Using Redis needs the package ioredis, which is not installed. Run: npm install ioredis');
  }
}
