/** Results kept for as long as their `ttlMs` allows (2026-07-28, Server utilities, "Caching"). */
import type { JsonObject } from '../../jsonrpc/messages.ts';
import { METHODS } from '../../protocol/methods.ts';
import type { Operation } from '../operation.ts';

/** In characters of JSON. Past it, the oldest entries go. */
const MAX_SIZE = 16 * 1024 * 1024;

/** The start of the methods whose results each notification makes stale. */
const STALE_AFTER = new Map([
  ['notifications/tools/list_changed', 'tools/'],
  ['notifications/prompts/list_changed', 'prompts/'],
  ['notifications/resources/list_changed', 'resources/'],
  ['notifications/resources/updated', 'resources/read'],
  ['*', ''],
]);

export class ResultCache {
  /** Kept as text, so that no caller can change what another gets. */
  readonly #entries = new Map<string, { text: string; uri: unknown; freshUntil: number }>();
  readonly #keepsPrivate: boolean;
  #size = 0;
  #invalidations = 0;

  /** A private result belongs to one set of credentials, so it is kept only where those cannot change. */
  constructor(keepsPrivate: boolean) {
    this.#keepsPrivate = keepsPrivate;
  }

  through(operation: Operation, fetch: () => Promise<JsonObject>): Promise<JsonObject> {
    return METHODS.get(operation.method)?.cacheable ? this.#cached(operation, fetch) : fetch();
  }

  /** An update may name a part of what was read, so it makes every URI that it starts with stale. */
  invalidate(notification: string, uri: unknown): void {
    const stale = STALE_AFTER.get(notification);
    if (stale === undefined) return;
    this.#invalidations++;
    for (const [key, entry] of this.#entries) {
      if (key.startsWith(stale) && (typeof uri !== 'string' || uri.startsWith(String(entry.uri)))) this.#delete(key);
    }
  }

  async #cached(operation: Operation, fetch: () => Promise<JsonObject>): Promise<JsonObject> {
    const { _meta, ...params } = operation.params ?? {};
    const key = `${operation.method} ${JSON.stringify(params)}`;
    const entry = this.#entries.get(key);
    if (entry && performance.now() < entry.freshUntil) return JSON.parse(entry.text) as JsonObject;

    const invalidations = this.#invalidations;
    const result = await fetch();
    const { ttlMs, cacheScope } = result;
    this.#delete(key);
    // A result that took answers is not the request's alone, and one that crossed a notification may be stale already.
    const reusable = !operation.mayHaveRun && invalidations === this.#invalidations;
    if (reusable && typeof ttlMs === 'number' && ttlMs > 0 && (cacheScope === 'public' || this.#keepsPrivate)) {
      const text = JSON.stringify(result);
      this.#entries.set(key, { text, uri: params.uri, freshUntil: performance.now() + ttlMs });
      this.#size += key.length + text.length;
      for (const oldest of this.#entries.keys()) {
        if (this.#size <= MAX_SIZE) break;
        this.#delete(oldest);
      }
    }
    return result;
  }

  #delete(key: string): void {
    const entry = this.#entries.get(key);
    if (entry) this.#size -= key.length + entry.text.length;
    this.#entries.delete(key);
  }
}
