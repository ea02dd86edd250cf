/**
 * One list of things that a server offers, and its pages (Server, "Pagination").
 *
 * The order is that of registration. A cursor is the serial number of the last item given, so adding or removing
 * items between two pages makes a client neither skip nor repeat the rest.
 */
import type { JsonObject } from '../jsonrpc/messages.ts';
import { invalidParam } from '../protocol/params.ts';
import type { Principal } from '../protocol/principal.ts';
import { insufficientScope } from '../protocol/refusals.ts';
import { decodeBase64, decodeUtf8, encodeBase64Url, encodeUtf8 } from '../wire/bytes.ts';
import type { Registration } from './definitions.ts';

export interface Entry {
  /** As a list shows it. */
  readonly listed: JsonObject;
  readonly scopes: readonly string[];
}

export class Listing<E extends Entry> {
  readonly #noun: string;
  readonly #onChange: () => void;
  readonly #items = new Map<string, { entry: E; serial: number }>();
  #lastSerial = 0;

  constructor(noun: string, onChange: () => void) {
    this.#noun = noun;
    this.#onChange = onChange;
  }

  add(key: string, handler: unknown, define: () => E): Registration {
    const item = { entry: this.#define(key, handler, define), serial: ++this.#lastSerial };
    this.#items.set(key, item);
    this.#onChange();
    return {
      remove: () => {
        if (this.#items.get(key) !== item) return;
        this.#items.delete(key);
        this.#onChange();
      },
    };
  }

  get(key: unknown): E | undefined {
    return this.#items.get(key as string)?.entry;
  }

  *[Symbol.iterator](): Iterator<E> {
    for (const { entry } of this.#items.values()) yield entry;
  }

  page(cursor: unknown, size: number): { entries: E[]; nextCursor: string | undefined } {
    const after = cursor === undefined || cursor === null ? 0 : this.#serialOf(cursor);
    const rest = [...this.#items.values()].filter(({ serial }) => serial > after);
    const last = rest.length > size ? rest[size - 1] : undefined;
    return { entries: rest.slice(0, size).map(({ entry }) => entry), nextCursor: last && this.#cursorOf(last.serial) };
  }

  #define(key: string, handler: unknown, define: () => E): E {
    try {
      if (typeof key !== 'string' || key === '')
        throw new Error('its first argument must be a string that is not empty');
      if (this.#items.has(key)) throw new Error('it is already registered');
      if (typeof handler !== 'function') throw new Error('its third argument must be the handler');
      const entry = define();
      if (!Array.isArray(entry.scopes)) throw new Error('its scopes must be an array');
      return entry;
    } catch (cause) {
      throw new TypeError(`Cannot register the ${this.#noun} ${JSON.stringify(key)}: ${(cause as Error).message}.`, {
        cause,
      });
    }
  }

  #cursorOf(serial: number): string {
    return encodeBase64Url(encodeUtf8(`${serial} ${this.#noun}`));
  }

  #serialOf(cursor: unknown): number {
    try {
      const serial = parseInt(decodeUtf8(decodeBase64(cursor as string)));
      if (serial > 0 && this.#cursorOf(serial) === cursor) return serial;
    } catch {
      // It is not base64, and so not ours.
    }
    throw invalidParam('cursor', 'a nextCursor that this list gave');
  }
}

/** With no principal there are no scopes, so what needs one is closed to a server that checks no tokens. */
export function requireScopes({ scopes }: Entry, principal: Principal | undefined): void {
  if (!scopes.every((scope) => principal?.scopes.includes(scope))) throw insufficientScope(scopes);
}
