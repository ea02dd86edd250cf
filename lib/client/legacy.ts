/**
 * The client in the legacy era, 2024-11-05 to 2025-11-25 (Basic, "Lifecycle").
 *
 *   initialize                  ->  the agreed revision, the server's capabilities
 *   notifications/initialized
 *
 * From then on the server remembers the connection: its log level, its subscriptions. It asks for input with requests
 * of its own, which `Connection` hands to `Answerer`.
 */
import { McpwireError, METHOD_NOT_FOUND, RpcError } from '../jsonrpc/errors.ts';
import { isId, type JsonObject, type Notification } from '../jsonrpc/messages.ts';
import { MAX_TIMER_MS } from '../protocol/backoff.ts';
import { findRevision, type Revision } from '../protocol/revisions.ts';
import type { LogLevel } from '../protocol/types.ts';
import type { Connection } from './connection.ts';
import type { Context } from './context.ts';
import type { Era, ServerFacts, Wanted } from './era.ts';
import { serverFacts } from './leniency.ts';
import { Operation } from './operation.ts';

/** Offers a revision. The server may answer with another, which we take if we speak it and none is pinned. */
export async function initialize(context: Context, connection: Connection, offer: Revision): Promise<Era> {
  const { clientInfo, pinnedRevision } = context.settings;
  const params = { protocolVersion: offer.version, capabilities: context.answerer.capabilities, clientInfo };
  const result = await connection.call('initialize', params).result;

  if (typeof result.protocolVersion !== 'string') {
    throw new McpwireError('NOT_MCP', 'The answer to initialize has no protocolVersion, so it is not MCP.');
  }
  const revision = findRevision(result.protocolVersion);
  if (revision?.era !== 'legacy' || (pinnedRevision && revision !== pinnedRevision)) {
    const why = pinnedRevision ? `${offer.version} is pinned` : 'this client does not speak it';
    throw new McpwireError('UNSUPPORTED', `The server chose ${connection.quote(result.protocolVersion)}, but ${why}.`);
  }
  connection.revision = revision;
  const era = new LegacyEra(context, connection, revision, serverFacts(result, result.serverInfo));
  await connection.notify('notifications/initialized');
  return era;
}

/**
 * The heartbeat of HTTP+SSE, whose POSTs may go on being accepted after its stream has vanished. A server that is busy
 * with a call need not answer a ping, so only an idle one is sent any.
 */
export function pingWhileIdle(context: Context, connection: Connection): void {
  const { heartbeatMs } = context.settings;
  const unanswered = ({ code }: McpwireError): void => {
    const silence = `The server did not answer a ping within ${heartbeatMs} ms (heartbeatMs).`;
    if (code === 'TIMEOUT') connection.fail(new McpwireError('CONNECTION_LOST', silence));
  };
  const beat = (): void => {
    if (connection.dispatcher.awaited > 0) return;
    Operation.once(context, connection, 'ping', undefined, { timeoutMs: heartbeatMs }).catch(unanswered);
  };
  const timer = setInterval(beat, Math.min(heartbeatMs, MAX_TIMER_MS));
  void connection.ended.then(() => clearInterval(timer));
}

class LegacyEra implements Era {
  readonly connection: Connection;
  readonly revision: Revision;
  readonly facts: ServerFacts;
  readonly #context: Context;
  readonly #subscribed = new Set<string>();

  constructor(context: Context, connection: Connection, revision: Revision, facts: ServerFacts) {
    this.connection = connection;
    this.revision = revision;
    this.facts = facts;
    this.#context = context;
    connection.intercept = (notification) => this.#intercept(notification);
  }

  request(operation: Operation): Promise<JsonObject> {
    return operation.send(this.connection, operation.params);
  }

  async setLogLevel(level: LogLevel): Promise<void> {
    if (this.facts.capabilities.logging) await this.#once('logging/setLevel', { level });
  }

  /** Changes to lists come unasked. */
  async follow({ uris }: Wanted): Promise<Map<string, Error>> {
    const refused = new Map<string, Error>();
    for (const uri of this.#subscribed) {
      if (uris.has(uri)) continue;
      this.#subscribed.delete(uri);
      await this.#refusalOf('resources/unsubscribe', { uri });
    }
    for (const uri of uris) {
      if (this.#subscribed.has(uri)) continue;
      const refusal = await this.#refusalOf('resources/subscribe', { uri });
      if (refusal) refused.set(uri, refusal);
      else this.#subscribed.add(uri);
    }
    return refused;
  }

  async survived(): Promise<boolean> {
    if (this.connection.sessionless) return false;
    try {
      const refusal = await this.#refusalOf('ping');
      return !refusal || refusal.code === METHOD_NOT_FOUND;
    } catch (error) {
      // Only a server that is still out of reach leaves the question open.
      const { code, status = 0 } = error as McpwireError;
      const unreached = ['CONNECT_FAILED', 'CONNECTION_LOST', 'UNAUTHORIZED'].includes(code);
      if (!this.connection.cause && (unreached || (code === 'HTTP_STATUS' && (status === 429 || status > 501))))
        throw error;
      return false;
    }
  }

  /** Subscriptions are no requests, and end with the session. */
  retire(): void {}

  #once(method: string, params?: JsonObject): Promise<JsonObject> {
    return Operation.once(this.#context, this.connection, method, params);
  }

  /** Returns the server's error, if it answers with one. A local failure is still thrown. */
  async #refusalOf(method: string, params?: JsonObject): Promise<RpcError | undefined> {
    try {
      await this.#once(method, params);
      return undefined;
    } catch (error) {
      if (error instanceof RpcError) return error;
      throw error;
    }
  }

  /** A legacy server's cancellation names a request of its own. */
  #intercept({ method, params }: Notification): boolean {
    if (method !== 'notifications/cancelled') return false;
    const withdrawn = new McpwireError('ABORTED', 'The server withdrew its question.');
    if (isId(params?.requestId)) this.connection.dispatcher.abort(params.requestId, withdrawn);
    return true;
  }
}
