/**
 * What the caller wants to hear of, kept apart from any connection. Each connection is brought into line with it:
 * when it is new, when the wants change, and when a listen ends by itself.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf, type McpwireError } from '../jsonrpc/errors.ts';
import type { Notification } from '../jsonrpc/messages.ts';
import { backoffMs, LONG_LIVED_MS } from '../protocol/backoff.ts';
import type { Context } from './context.ts';
import type { Era, Wanted } from './era.ts';
import type { RequestOptions } from './options.ts';
import type { Requests } from './requests.ts';

/** The longest that requests wait for a listen which nobody awaits. */
const GATE_MS = 1000;

interface Subscription {
  readonly uri: string;
  readonly onUpdate: ((uri: string) => unknown) | undefined;
}

export class Subscriptions {
  readonly #context: Context;
  readonly #requests: Requests;
  readonly #subscriptions = new Set<Subscription>();
  /** The last reconciliation of each connection, behind which the next one waits. */
  readonly #turns = new WeakMap<Era, Promise<unknown>>();
  #mending = false;
  #failures = 0;
  #mendedAt = 0;

  constructor(context: Context, requests: Requests) {
    this.#context = context;
    this.#requests = requests;
    context.signals.on('notification', (notification) => this.#onNotification(notification));
    context.signals.on('unheard', () => void this.#mend());
  }

  async subscribe(
    uri: string,
    onUpdate: Subscription['onUpdate'],
    options?: RequestOptions,
  ): Promise<() => Promise<void>> {
    const subscription = { uri, onUpdate };
    this.#subscriptions.add(subscription);
    try {
      await this.#reconcile('resources/subscribe', uri, options);
    } catch (error) {
      this.#subscriptions.delete(subscription);
      // The server may yet agree to what the caller has stopped waiting for.
      if (['ABORTED', 'TIMEOUT'].includes((error as McpwireError).code))
        this.#reconcile('resources/unsubscribe').catch(() => {});
      throw error;
    }
    return async () => {
      // If the server cannot be told, its connection is ending, and the next will not be subscribed.
      if (this.#subscriptions.delete(subscription)) await this.#reconcile('resources/unsubscribe').catch(() => {});
    };
  }

  /** A listener came or went. */
  listenersChanged(): void {
    const requests = this.#requests;
    const reconciled = this.#reconcile('subscriptions/listen').catch((error: unknown) => this.#mendAfter(error));
    const gate = Promise.race([reconciled, sleep(GATE_MS, undefined, { ref: false })]).then(() => {
      if (requests.gate === gate) requests.gate = undefined;
    });
    requests.gate = gate;
  }

  /** Whatever goes wrong here, calls may work, so it is mended in the background. */
  async restore(era: Era): Promise<void> {
    try {
      for (const [uri, refusal] of await this.#follow(era)) this.#warn(`Subscribing to ${uri} again`, refusal);
    } catch (error) {
      if (era.connection.cause) return;
      this.#warn('Subscribing again', error);
      this.#mendAfter(error);
    }
  }

  /** Fails if the server refuses `uri`. */
  #reconcile(method: string, uri?: string, options?: RequestOptions): Promise<void> {
    return this.#requests.run(method, undefined, options, async (era, operation) => {
      const refused = await operation.delegate(() => this.#follow(era));
      if (uri !== undefined && refused.has(uri)) throw refused.get(uri);
    });
  }

  #follow(era: Era): Promise<Map<string, Error>> {
    const follow = (): Promise<Map<string, Error>> => era.follow(this.#wanted());
    const turn = (this.#turns.get(era) ?? Promise.resolve()).then(follow, follow);
    this.#turns.set(era, turn);
    return turn;
  }

  #wanted(): Wanted {
    const { events } = this.#context;
    const otherLists = events.has('notification');
    const uris = new Set([...this.#subscriptions].map(({ uri }) => uri));
    return { tools: otherLists || events.has('toolsChanged'), otherLists, uris };
  }

  /** Listens again, with backoff, and then tells the caller of the gap. */
  async #mend(): Promise<void> {
    if (this.#mending) return;
    const { lifetime, signals } = this.#context;
    this.#mending = true;
    if (performance.now() - this.#mendedAt > LONG_LIVED_MS) this.#failures = 0;
    try {
      await sleep(backoffMs(this.#failures++), undefined, { signal: lifetime.signal });
      this.#mending = false;
      this.#mendedAt = performance.now();
      await this.#reconcile('subscriptions/listen');
      signals.emit('gap', 'the listen ended and was opened again');
    } catch (error) {
      this.#mendAfter(error);
    }
  }

  #mendAfter(error: unknown): void {
    const { lifetime, settings } = this.#context;
    if (lifetime.signal.aborted) return;
    // Trying again could only ask the user again. The next connection or subscription will.
    const asksUser = (error as McpwireError).code === 'UNAUTHORIZED' && typeof settings.auth === 'object';
    if (asksUser) this.#warn('Listening for changes', error);
    else void this.#mend();
  }

  #warn(what: string, error: unknown): void {
    this.#context.events.warn('BACKGROUND_FAILURE', `${what} failed: ${messageOf(error)}`);
  }

  /** An update may name a part of the resource that was subscribed to. */
  #onNotification({ method, params }: Notification): void {
    const updated = params?.uri;
    if (method !== 'notifications/resources/updated' || typeof updated !== 'string') return;
    for (const { uri, onUpdate } of this.#subscriptions) {
      const covered = updated === uri || updated.startsWith(uri.endsWith('/') ? uri : `${uri}/`);
      if (covered) this.#context.events.guard('A subscriber', () => onUpdate?.(updated));
    }
  }
}
