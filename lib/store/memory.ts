/**
 * The store of a single process, and the default.
 *
 * Expiry is checked whenever a session or lease is looked up. The periodic sweep only frees the memory of those that
 * are never looked up again.
 */
import { unref } from '../wire/timers.ts';
import { GET_STREAM } from './contract.ts';
import type { Follower, SessionFields, Stop, Store, StoreLimits } from './contract.ts';
import { AllEvents, SessionLog } from './memory-log.ts';
import { MemoryTasks } from './memory-tasks.ts';

interface Session {
  readonly id: string;
  readonly limits: StoreLimits;
  readonly log: SessionLog;
  readonly topics: Set<string>;
  fields: SessionFields;
  expiresAt: number;
}

const SWEEP_MS = 1000;

/** Give the same one to several listeners of a process to let them share sessions. */
export function memoryStore(): Store {
  return new MemoryStore();
}

class MemoryStore implements Store {
  readonly tasks = new MemoryTasks();
  readonly #sessions = new Map<string, Session>();
  readonly #events = new AllEvents();
  readonly #watchers = new ByTopic<Session>();
  readonly #subscribers = new ByTopic<{ listener: (message: string) => void }>();
  readonly #leases = new Map<string, number>();
  #key?: Uint8Array;

  use(): () => Promise<void> {
    const sweeper = unref(setInterval(() => this.#sweep(), SWEEP_MS));
    return async () => clearInterval(sweeper);
  }

  async createSession(id: string, fields: SessionFields, limits: StoreLimits): Promise<boolean> {
    if (this.#sessions.size >= limits.maxSessions) this.#sweep();
    if (this.#sessions.size >= limits.maxSessions) return false;
    const log = new SessionLog(this.#events, limits);
    const expiresAt = performance.now() + limits.sessionIdleMs;
    this.#sessions.set(id, { id, limits, log, topics: new Set(), fields, expiresAt });
    return true;
  }

  async readSession(id: string): Promise<SessionFields | undefined> {
    const session = this.#find(id);
    if (session) session.expiresAt = performance.now() + session.limits.sessionIdleMs;
    return session?.fields;
  }

  async updateSession(id: string, fields: SessionFields): Promise<void> {
    const session = this.#find(id);
    if (session) session.fields = { ...session.fields, ...fields };
  }

  async deleteSession(id: string): Promise<void> {
    const session = this.#sessions.get(id);
    if (session) this.#discard(session);
  }

  async append(session: string, stream: string, data: string, last = false): Promise<number | undefined> {
    return this.#find(session)?.log.append(stream, data, last);
  }

  async follow(session: string, stream: string, after: number, follower: Follower): Promise<Stop | undefined> {
    return this.#find(session)?.log.follow(stream, after, follower);
  }

  async publish(topic: string, message: string): Promise<boolean> {
    for (const { log } of this.#watchers.get(topic)) log.append(GET_STREAM, message, false);
    const subscribers = this.#subscribers.get(topic);
    for (const { listener } of subscribers) listener(message);
    return subscribers.length > 0;
  }

  async subscribe(topic: string, listener: (message: string) => void): Promise<Stop> {
    const subscriber = { listener };
    this.#subscribers.add(topic, subscriber);
    return () => this.#subscribers.delete(topic, subscriber);
  }

  async watch(id: string, topics: readonly string[], maxTopics: number): Promise<boolean> {
    const session = this.#find(id);
    if (!session) return true;
    const added = topics.filter((topic) => !session.topics.has(topic));
    if (session.topics.size + added.length > maxTopics) return false;
    for (const topic of added) {
      session.topics.add(topic);
      this.#watchers.add(topic, session);
    }
    return true;
  }

  async unwatch(id: string, topics: readonly string[]): Promise<void> {
    const session = this.#find(id);
    if (!session) return;
    for (const topic of topics) {
      session.topics.delete(topic);
      this.#watchers.delete(topic, session);
    }
  }

  async renewLease(name: string, ms: number): Promise<void> {
    this.#leases.set(name, performance.now() + ms);
  }

  async hasLease(name: string): Promise<boolean> {
    return (this.#leases.get(name) ?? 0) > performance.now();
  }

  async sealingKey(): Promise<Uint8Array> {
    return (this.#key ??= crypto.getRandomValues(new Uint8Array(32)));
  }

  #find(id: string): Session | undefined {
    const session = this.#sessions.get(id);
    if (!session || session.expiresAt > performance.now()) return session;
    this.#discard(session);
    return undefined;
  }

  #discard(session: Session): void {
    this.#sessions.delete(session.id);
    for (const topic of session.topics) this.#watchers.delete(topic, session);
    session.log.discard();
  }

  #sweep(): void {
    const now = performance.now();
    for (const session of this.#sessions.values()) if (session.expiresAt <= now) this.#discard(session);
    for (const [name, expiresAt] of this.#leases) if (expiresAt <= now) this.#leases.delete(name);
    this.tasks.sweep(now);
  }
}

/** The members of each topic. A topic takes no memory once its last member has left. */
class ByTopic<Member> {
  readonly #members = new Map<string, Set<Member>>();

  get(topic: string): Member[] {
    return [...(this.#members.get(topic) ?? [])];
  }

  add(topic: string, member: Member): void {
    this.#members.set(topic, (this.#members.get(topic) ?? new Set<Member>()).add(member));
  }

  delete(topic: string, member: Member): void {
    const members = this.#members.get(topic);
    if (members?.delete(member) && members.size === 0) this.#members.delete(topic);
  }
}
