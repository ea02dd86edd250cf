/**
 * The request that stays open to hear of changes (2026-07-28, Patterns, "Subscriptions").
 *
 *   subscriptions/listen { notifications }  ->  notifications/subscriptions/acknowledged { what will be honoured }
 *                                           ->  notifications …
 *                                           ->  a result or notifications/cancelled, when the server ends it
 *
 * One listen covers all that is wanted. To change it we open the next, and close the last once that is acknowledged.
 */
import { setImmediate as turn } from 'node:timers/promises';
import type { Call } from '../../jsonrpc/dispatcher.ts';
import { McpwireError, METHOD_NOT_FOUND, RpcError } from '../../jsonrpc/errors.ts';
import { isId, isObject, type Id, type JsonObject, type Notification } from '../../jsonrpc/messages.ts';
import { META, metaOf } from '../../protocol/meta.ts';
import type { ServerCapabilities } from '../../protocol/types.ts';
import type { Connection } from '../connection.ts';
import type { Context } from '../context.ts';
import type { Wanted } from '../era.ts';
import { ourId } from '../leniency.ts';
import { Operation } from '../operation.ts';

interface Owner {
  open(filter: JsonObject): Call;
  /** Changes may have gone unheard. */
  onGap(): void;
}

export class Listen {
  readonly #context: Context;
  readonly #connection: Connection;
  readonly #capabilities: ServerCapabilities;
  readonly #owner: Owner;
  #current: { id: Id; filter: string; honoured: JsonObject } | undefined;
  #opening: { id: Id; acknowledged(honoured: JsonObject): void } | undefined;
  /** The server's answer, if it has no such method. */
  #missing: Error | undefined;

  constructor(context: Context, connection: Connection, capabilities: ServerCapabilities, owner: Owner) {
    this.#context = context;
    this.#connection = connection;
    this.#capabilities = capabilities;
    this.#owner = owner;
  }

  /** See `Era.follow`. Calls do not overlap. */
  async follow(wanted: Wanted): Promise<Map<string, Error>> {
    const filter = this.#filterFor(wanted);
    const text = JSON.stringify(filter);
    const last = this.#current;
    let refusal: Error | undefined = this.#missing;
    if (!refusal && text !== last?.filter) {
      if (text === '{}') this.#current = undefined;
      else refusal = await this.#open(filter, text);
      if (last && !refusal) {
        // Over HTTP the two are separate sockets: let what the last one already holds be read.
        await turn();
        this.#cancel(last.id);
      }
    }
    const honoured = new Set([this.#current?.honoured.resourceSubscriptions].flat());
    refusal ??= new McpwireError('UNSUPPORTED', 'The server does not offer updates for this resource.');
    return new Map([...wanted.uris].filter((uri) => !honoured.has(uri)).map((uri) => [uri, refusal]));
  }

  stop(): void {
    const open = [this.#current, this.#opening];
    this.#current = undefined;
    for (const listen of open) if (listen) this.#cancel(listen.id);
  }

  /** A modern server's cancellation names our listen. */
  intercept({ method, params }: Notification): boolean {
    if (method === 'notifications/subscriptions/acknowledged') {
      const id = metaOf(params)?.[META.subscriptionId];
      const honoured = isObject(params?.notifications) ? params.notifications : {};
      if (!isId(id) || ourId(id) === this.#opening?.id) this.#opening?.acknowledged(honoured);
      return true;
    }
    if (method !== 'notifications/cancelled') return false;
    const id = isId(params?.requestId) ? ourId(params.requestId) : undefined;
    if (id !== undefined && (id === this.#current?.id || id === this.#opening?.id)) this.#cancel(id);
    return true;
  }

  #filterFor({ tools, otherLists, uris }: Wanted): JsonObject {
    const offered = (list: 'tools' | 'prompts' | 'resources'): true | undefined =>
      (list === 'tools' ? tools : otherLists) && this.#capabilities[list] ? true : undefined;
    return {
      toolsListChanged: offered('tools'),
      promptsListChanged: offered('prompts'),
      resourcesListChanged: offered('resources'),
      resourceSubscriptions: uris.size > 0 ? [...uris] : undefined,
    };
  }

  /** Returns the server's refusal, if there is one. Only the wait for the acknowledgement has a deadline. */
  async #open(filter: JsonObject, text: string): Promise<Error | undefined> {
    const operation = new Operation(this.#context, 'subscriptions/listen');
    const { id, result } = this.#owner.open(filter);
    const acknowledgement = new Promise<void>((resolve, reject) => {
      const acknowledged = (honoured: JsonObject): void => {
        this.#current = { id, filter: text, honoured };
        resolve();
      };
      this.#opening = { id, acknowledged };
      const ended = (error: unknown): void => {
        reject(error);
        this.#onEnd(id);
      };
      result.then(
        () => ended(new McpwireError('UNSUPPORTED', 'The listen was answered but never acknowledged.')),
        ended,
      );
    });
    try {
      await operation.wait(() => acknowledgement);
      return undefined;
    } catch (error) {
      this.#cancel(id);
      if (!(error instanceof RpcError || (error instanceof McpwireError && error.code === 'UNSUPPORTED'))) throw error;
      if (error.code === METHOD_NOT_FOUND) this.#missing = error;
      this.#connection.forgive(`refused subscriptions/listen: ${this.#connection.quote(error.message)}`);
      return error;
    } finally {
      this.#opening = undefined;
      operation.end();
    }
  }

  #onEnd(id: Id): void {
    if (this.#current?.id !== id) return;
    this.#current = undefined;
    this.#owner.onGap();
    if (!this.#connection.cause) this.#context.signals.emit('unheard');
  }

  #cancel(id: Id): void {
    this.#connection.dispatcher.cancel(
      id,
      'The listen is over.',
      () => new McpwireError('ABORTED', 'The listen ended.'),
    );
  }
}
