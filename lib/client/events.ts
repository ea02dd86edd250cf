/** The client's events. A caller cannot listen before `connect` resolves, so what happens until then is held for it. */
import { McpwireError, messageOf } from '../jsonrpc/errors.ts';
import type { ClientEvents, Warning } from './options.ts';

export type EventName = keyof ClientEvents;
export type Listener<Name extends EventName> = (...args: ClientEvents[Name]) => unknown;

const NAMES: readonly EventName[] = ['notification', 'toolsChanged', 'state', 'stderr', 'warning'];
/** For each event, so that a flood on stderr does not push out a notification. */
const MAX_HELD = 10_000;

export class Events {
  readonly #listeners = new Map<EventName, Set<Listener<never>>>();
  readonly #redact: (text: string) => string;
  #held: { deliveries: (() => void)[]; counts: Partial<Record<EventName, number>> } | undefined = {
    deliveries: [],
    counts: {},
  };

  constructor(redact: (text: string) => string) {
    this.#redact = redact;
  }

  on<Name extends EventName>(name: Name, listener: Listener<Name>): void {
    if (!NAMES.includes(name)) {
      throw new McpwireError('INVALID_ARGUMENT', `There is no event "${name}". The events are ${NAMES.join(', ')}.`);
    }
    this.#listeners.set(name, (this.#listeners.get(name) ?? new Set()).add(listener));
  }

  off<Name extends EventName>(name: Name, listener: Listener<Name>): void {
    this.#listeners.get(name)?.delete(listener);
  }

  has(name: EventName): boolean {
    return Boolean(this.#listeners.get(name)?.size);
  }

  emit<Name extends EventName>(name: Name, ...args: ClientEvents[Name]): void {
    if (this.#held) {
      const count = (this.#held.counts[name] = (this.#held.counts[name] ?? 0) + 1);
      if (count <= MAX_HELD) this.#held.deliveries.push(() => this.emit(name, ...args));
      return;
    }
    const listeners = Array.from(this.#listeners.get(name) ?? []) as Listener<Name>[];
    for (const listener of listeners) this.guard(`A ${name} listener`, () => listener(...args), name !== 'warning');
  }

  warn(code: Warning['code'], message: string): void {
    this.emit('warning', { code, message: this.#redact(message) });
  }

  /** Runs a caller's callback from inside a transport, which its failure must not break. */
  guard(name: string, callback: () => unknown, report = true): void {
    const failed = (error: unknown): void => {
      if (report) this.warn('BACKGROUND_FAILURE', `${name} failed: ${messageOf(error)}`);
    };
    try {
      const result = callback();
      if (result instanceof Promise) result.catch(failed);
    } catch (error) {
      failed(error);
    }
  }

  release(): void {
    const deliveries = this.#held?.deliveries ?? [];
    this.#held = undefined;
    for (const deliver of deliveries) deliver();
  }
}
