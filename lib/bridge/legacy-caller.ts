/** A legacy session, as the bridge serves it: its subscriptions, and the way to it for what belongs to no call. */
import { INVALID_PARAMS, RpcError } from '../jsonrpc/errors.ts';
import type { JsonObject, Notification } from '../jsonrpc/messages.ts';
import type { Route } from '../jsonrpc/transport.ts';
import type { Session } from '../protocol/caller.ts';
import { LOG_LEVELS, type LogLevel } from '../protocol/types.ts';
import { tooManySubscriptions } from '../server/changes.ts';
import type { RequestContext } from '../server/context.ts';
import type { Backend, Owner } from './backend.ts';
import type { Backpressure } from './backpressure.ts';
import { askSession, QUESTIONS, type UpstreamRequest } from './questions.ts';

/** Notifications kept for a caller that has not finished its handshake. */
const MAX_EARLY = 1000;

export class LegacyCaller implements Owner {
  readonly inputTimeoutMs: number;
  readonly #session: Session;
  readonly #route: Route;
  readonly #backpressure: Backpressure;
  readonly #subscriptions = new Map<string, Promise<() => Promise<void>>>();
  /** The upstream's handshake ends before the caller's, and it may speak at once. That waits here. */
  #early: (() => void)[] | undefined = [];

  constructor(session: Session, inputTimeoutMs: number, backpressure: Backpressure) {
    this.inputTimeoutMs = inputTimeoutMs;
    this.#session = session;
    this.#route = session.route;
    this.#backpressure = backpressure;
  }

  onInitialized(): void {
    const early = this.#early;
    this.#early = undefined;
    early?.forEach((send) => send());
  }

  readonly deliver = (notification: Notification): void => {
    if (notification.method === 'notifications/message' && !this.#wantsLog(notification.params?.level)) return;
    if (!this.#early) this.#backpressure.send(this.#route, notification);
    else if (this.#early.length < MAX_EARLY) this.#early.push(() => this.deliver(notification));
  };

  canAnswer({ method }: UpstreamRequest): boolean {
    const capability = QUESTIONS.get(method);
    return capability === undefined || this.#session.state.clientCapabilities?.[capability] !== undefined;
  }

  async ask(request: UpstreamRequest, signal: AbortSignal): Promise<JsonObject> {
    const early = this.#early;
    if (early) {
      await new Promise<void>((resolve) => {
        if (early.length < MAX_EARLY) early.push(resolve);
        signal.addEventListener('abort', () => resolve());
      });
    }
    return askSession(this.#session, this.#route, request, signal);
  }

  async subscribe(backend: Backend, context: RequestContext, uri: string): Promise<void> {
    const { maxSubscriptions, maxSessionBytes } = context.server.limits;
    let subscription = this.#subscriptions.get(uri);
    if (!subscription) {
      if (this.#subscriptions.size >= maxSubscriptions) throw tooManySubscriptions(maxSubscriptions);
      if ([...this.#subscriptions.keys()].reduce((bytes, { length }) => bytes + length, uri.length) > maxSessionBytes) {
        throw new RpcError(
          INVALID_PARAMS,
          `The URIs subscribed to may take ${maxSessionBytes} bytes (maxSessionBytes).`,
        );
      }
      this.#subscriptions.set(uri, (subscription = backend.subscribe(context, uri, this.deliver)));
    }
    try {
      await subscription;
    } catch (error) {
      if (this.#subscriptions.get(uri) === subscription) this.#subscriptions.delete(uri);
      throw error;
    }
  }

  async unsubscribe(uri: string): Promise<void> {
    const subscription = this.#subscriptions.get(uri);
    this.#subscriptions.delete(uri);
    await (
      await subscription?.catch(() => undefined)
    )?.();
  }

  unsubscribeAll(): void {
    for (const uri of this.#subscriptions.keys()) void this.unsubscribe(uri);
  }

  #wantsLog(level: unknown): boolean {
    const least = this.#session.state.logLevel;
    return least === undefined || LOG_LEVELS.indexOf(level as LogLevel) >= LOG_LEVELS.indexOf(least);
  }
}
