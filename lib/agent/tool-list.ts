/**
 * The tools that one client lists, kept current by notifications and by the list's `ttlMs` (2026-07-28, Server
 * utilities, "Caching").
 *
 * A stale list is read again when it is next used. A `toolsChanged` listener uses it all the time, so for one the list
 * is polled, with the jitter and backoff that the specification requires.
 */
import type { Client, Tool } from '../index.ts';
import { messageOf } from '../jsonrpc/errors.ts';
import { MAX_TIMER_MS } from '../wire/timers.ts';
import { isSameJson } from './json.ts';

export interface ToolListListener {
  /** Resolves when the set holds these tools. It never rejects. */
  toolsChanged(tools: readonly Tool[]): Promise<void>;
  /** Whether the set has a `toolsChanged` listener. */
  isWatched(): boolean;
  warn(cause: string): void;
}

/** The least time between two polls, and between two reads of a list whose `ttlMs` is 0. */
const MIN_INTERVAL_MS = 1000;
const MAX_BACKOFF_MS = 300_000;

export class ToolList {
  tools: readonly Tool[] = [];
  readonly #client: Client;
  readonly #listener: ToolListListener;
  #isStarted = false;
  #announcements = 0;
  #readAt = 0;
  #refreshing: Promise<void> | undefined;
  #pollTimer: ReturnType<typeof setTimeout> | undefined;
  #unchangedReads = 0;

  constructor(client: Client, listener: ToolListListener) {
    this.#client = client;
    this.#listener = listener;
    client.on('toolsChanged', (tools) => {
      this.#announcements++;
      this.#readAt = performance.now();
      this.tools = tools;
      if (this.#isStarted) void listener.toolsChanged(tools);
    });
  }

  async read(signal?: AbortSignal): Promise<void> {
    const announcements = this.#announcements;
    try {
      const tools = await this.#client.listTools({ signal });
      // A list that was announced while this one was on its way is newer.
      if (announcements === this.#announcements) this.tools = tools;
    } finally {
      this.#readAt = performance.now();
    }
  }

  /** Gives the listener the list, now and whenever it changes. */
  start(): Promise<void> {
    this.#isStarted = true;
    this.pollWhileWatched();
    return this.#listener.toolsChanged(this.tools);
  }

  stop(): void {
    this.#isStarted = false;
    clearTimeout(this.#pollTimer);
  }

  /** Gives undefined if the list is fresh. If it cannot be read, the stale one stays. */
  refreshIfStale({ isToolMissing = false } = {}): Promise<void> | undefined {
    if (!this.#refreshing && this.#isStale(isToolMissing)) {
      this.#refreshing = this.#refresh().finally(() => (this.#refreshing = undefined));
    }
    return this.#refreshing;
  }

  pollWhileWatched(): void {
    if (!this.#isStarted || this.#pollTimer !== undefined || !this.#ttlMs || !this.#listener.isWatched()) return;
    const intervalMs = Math.max(this.#ttlMs, MIN_INTERVAL_MS);
    const backoffMs = Math.max(intervalMs, Math.min(intervalMs * 2 ** this.#unchangedReads, MAX_BACKOFF_MS));
    const poll = async (): Promise<void> => {
      if (this.#listener.isWatched()) await this.refreshIfStale();
      this.#pollTimer = undefined;
      this.pollWhileWatched();
    };
    this.#pollTimer = setTimeout(() => void poll(), Math.min(backoffMs * (1.05 + Math.random() / 5), MAX_TIMER_MS));
  }

  /** Undefined for a legacy server, whose list changes only when it says so. */
  get #ttlMs(): number | undefined {
    return this.#client.toolsTtlMs;
  }

  #isStale(isToolMissing: boolean): boolean {
    if (this.#ttlMs === undefined || this.#client.state !== 'connected') return false;
    const ageMs = performance.now() - this.#readAt;
    if (this.#ttlMs > 0) return ageMs >= this.#ttlMs;
    // A list whose `ttlMs` is 0 is always stale. Reading it for every call would double the requests.
    return isToolMissing || (!this.#client.capabilities.tools?.listChanged && ageMs >= MIN_INTERVAL_MS);
  }

  async #refresh(): Promise<void> {
    const before = this.tools;
    try {
      await this.read();
    } catch (error) {
      if (this.#isStarted) this.#listener.warn(messageOf(error));
    }
    const isChanged = !isSameJson(before, this.tools);
    this.#unchangedReads = isChanged ? 0 : this.#unchangedReads + 1;
    this.pollWhileWatched();
    if (isChanged && this.#isStarted) await this.#listener.toolsChanged(this.tools);
  }
}
