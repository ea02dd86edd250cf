/**
 * Everything that a server remembers between HTTP requests, behind one contract. Replicas that share a store are one
 * server: any of them can serve any request.
 *
 *   sessions   plain data that expires when idle
 *   event log  each session's SSE streams, kept so that a client can resume them
 *   bus        messages between replicas, and change notifications
 *   leases     "whoever runs this request is still alive"
 *
 * A store knows nothing of MCP: to it, every message is text. A method rejects only when the store cannot be reached,
 * and does so promptly; the server then answers 503. Calls that one process makes take effect in the order made.
 */

/** A session's data. Values are JSON, and each field is written on its own, so that replicas lose no update. */
export type SessionFields = Readonly<Record<string, unknown>>;

export interface StoreLimits {
  readonly maxSessions: number;
  readonly sessionIdleMs: number;
  readonly maxReplayEvents: number;
  readonly maxReplayBytes: number;
  /** Of all sessions together. */
  readonly maxTotalReplayBytes: number;
}

export interface LoggedEvent {
  /** Its place in its stream: 1, 2, 3… */
  readonly position: number;
  readonly data: string;
}

export interface Follower {
  /** Takes the stream's next events, in order. All that was missed comes in one call, before `follow` resolves. */
  events(events: readonly LoggedEvent[]): void;
  /**
   * No more events will come here: the stream had its last, another follower took it over, the session ended, or
   * the store can no longer promise that nothing is skipped.
   */
  end(): void;
}

export type Stop = () => void;

/** The stream of a session that is tied to no request, and to which `publish` appends. */
export const STANDING_STREAM = 'standing';

declare const opaque: unique symbol;

/** A store as users see it: something to pass on. The contract is not public, so that it can grow. */
export interface OpaqueStore {
  readonly [opaque]?: never;
}

export interface Store extends OpaqueStore {
  /**
   * Called by each server that starts using the store; the function returned is called when that server has closed.
   * A store holds connections and timers only while it is in use. Its data outlives that. `report` hears why
   * the store cannot be reached, once for each outage.
   */
  use(report?: (error: Error) => void): () => Promise<void>;

  /** Resolves false, and makes nothing, if `maxSessions` exist. The limits bind the session for life. */
  createSession(id: string, fields: SessionFields, limits: StoreLimits): Promise<boolean>;
  /** Reading a session is what restarts its idle time. */
  readSession(id: string): Promise<SessionFields | undefined>;
  updateSession(id: string, fields: SessionFields): Promise<void>;
  /** Its log and its watches go with it, as they do when it expires. */
  deleteSession(id: string): Promise<void>;

  /**
   * Adds an event to a stream, which begins with its first, and resolves to its position. To make room the oldest
   * events go; one too large to keep still takes a position and reaches the follower. Resolves undefined, and adds
   * nothing, if the session is gone or the stream has had its `last` event.
   */
  append(session: string, stream: string, data: string, last?: boolean): Promise<number | undefined>;
  /**
   * Replays a stream's events after a position, then goes on with new ones, as one operation, so that none falls
   * between the two. A stream has one follower among all replicas: the newest. Resolves undefined, having called
   * nothing, if there is no such stream or position, or if an event after it is no longer kept.
   */
  follow(session: string, stream: string, after: number, follower: Follower): Promise<Stop | undefined>;

  /**
   * Gives a message to the topic's subscribers in every replica, and appends it to the standing stream of each
   * session that watches the topic. Resolves to whether there was a subscriber.
   */
  publish(topic: string, message: string): Promise<boolean>;
  /**
   * The listener hears all that is published once this has resolved. After an outage the store subscribes again by
   * itself and calls the listener with no message, since some may have been missed.
   */
  subscribe(topic: string, listener: (message?: string) => void): Promise<Stop>;
  /** Resolves false, and adds none of the topics, if they would take the session past `maxTopics`. */
  watch(session: string, topics: readonly string[], maxTopics: number): Promise<boolean>;
  unwatch(session: string, topics: readonly string[]): Promise<void>;

  /** Makes `hasLease(name)` true for the next `ms`. */
  renewLease(name: string, ms: number): Promise<void>;
  hasLease(name: string): Promise<boolean>;

  /** 32 random bytes, the same for every replica. */
  sealingKey(): Promise<Uint8Array>;
}
