/**
 * The client in the modern era, 2026-07-28 (Basic, "Versioning" and "Patterns").
 *
 * There is no handshake and the server remembers nothing: each request carries the revision, our capabilities and the
 * log level in its `_meta`. A server that needs input says so in its result, and we ask again with the answers.
 */
import type { Call } from '../jsonrpc/dispatcher.ts';
import { McpwireError, messageOf, METHOD_NOT_FOUND, RpcError } from '../jsonrpc/errors.ts';
import { isObject, type JsonObject } from '../jsonrpc/messages.ts';
import { HEADER_MISMATCH, META, metaOf } from '../protocol/meta.ts';
import type { Revision } from '../protocol/revisions.ts';
import type { Connection } from './connection.ts';
import type { Context } from './context.ts';
import type { Era, ServerFacts, Wanted } from './era.ts';
import { isComplete, serverFacts } from './leniency.ts';
import { listAll } from './lists.ts';
import { ResultCache } from './modern/cache.ts';
import { mirroredHeaders, ToolHeaders } from './modern/headers.ts';
import { Listen } from './modern/listen.ts';
import { Operation } from './operation.ts';

const MAX_ROUNDS = 20;

function withMeta(context: Context, { version }: Revision, params: JsonObject | undefined): JsonObject {
  const _meta = {
    [META.protocolVersion]: version,
    [META.clientInfo]: context.settings.clientInfo,
    [META.clientCapabilities]: context.answerer.capabilities,
    [META.logLevel]: context.logLevel,
    ...metaOf(params),
  };
  return Object.assign({}, params, { _meta });
}

/** Sends a request that has no deadline of its own: `server/discover`, or a listen. */
export function callModern(
  context: Context,
  connection: Connection,
  revision: Revision,
  method: string,
  params?: JsonObject,
): Call {
  return connection.call(method, withMeta(context, revision, params), mirroredHeaders(revision, method, params));
}

/** Only under a 400 did the server stop at the headers. Under a 200 a tool may have run, and then thrown this code. */
function isHeaderRefusal(error: unknown): boolean {
  return (
    error instanceof RpcError &&
    error.code === HEADER_MISMATCH &&
    (error.cause as McpwireError | undefined)?.status === 400
  );
}

export class ModernEra implements Era {
  readonly connection: Connection;
  readonly revision: Revision;
  readonly facts: ServerFacts;
  readonly #context: Context;
  readonly #cache: ResultCache;
  readonly #listen: Listen;
  /** Only where requests have headers. */
  readonly #toolHeaders: ToolHeaders | undefined;

  constructor(context: Context, connection: Connection, revision: Revision, discovered: JsonObject, overHttp: boolean) {
    const { auth, headers } = context.settings;
    this.connection = connection;
    this.revision = connection.revision = revision;
    this.facts = serverFacts(discovered, metaOf(discovered)?.[META.serverInfo]);
    this.#context = context;
    this.#cache = new ResultCache(typeof auth !== 'object' && typeof headers !== 'function');
    this.#toolHeaders = overHttp ? new ToolHeaders(connection, () => this.#listTools()) : undefined;
    this.#listen = new Listen(context, connection, this.facts.capabilities, {
      open: (notifications) => callModern(context, connection, revision, 'subscriptions/listen', { notifications }),
      onGap: () => this.#changed('*'),
    });
    connection.intercept = (notification) => {
      this.#changed(notification.method, notification.params?.uri);
      return this.#listen.intercept(notification);
    };
  }

  request(operation: Operation): Promise<JsonObject> {
    return this.#cache.through(operation, () => this.#complete(operation));
  }

  /** The level is read from the context as each request is sent. */
  async setLogLevel(): Promise<void> {}

  follow(wanted: Wanted): Promise<Map<string, Error>> {
    return this.#listen.follow(wanted);
  }

  /** There is nothing to keep. */
  async survived(): Promise<boolean> {
    return false;
  }

  retire(): void {
    this.#listen.stop();
  }

  /** Multi round-trip requests: each round is a new request, with the answers and the server's state untouched. */
  async #complete(operation: Operation): Promise<JsonObject> {
    for (let round = 1; ; round++) {
      const result = await this.#send(operation);
      if (isComplete(result)) return result;
      const { resultType, inputRequests, requestState } = result;

      operation.mayHaveRun = true;
      if (resultType !== 'input_required' || (!isObject(inputRequests) && typeof requestState !== 'string')) {
        const type = this.connection.quote(JSON.stringify(resultType));
        throw new McpwireError(
          'INVALID_RESPONSE',
          `The result, of resultType ${type}, is neither final nor a question.`,
        );
      }
      if (round === MAX_ROUNDS) {
        throw new McpwireError('LIMIT_EXCEEDED', `The server still wanted input after ${MAX_ROUNDS} rounds.`);
      }
      const inputResponses = isObject(inputRequests)
        ? await operation.wait((signal) => this.#answerAll(inputRequests, signal))
        : undefined;
      operation.params = { ...operation.params, inputResponses, requestState: requestState ?? undefined };
    }
  }

  async #send(operation: Operation, mayRelist = true): Promise<JsonObject> {
    const { method, params } = operation;
    const headers = mirroredHeaders(this.revision, method, params);
    const tools = method === 'tools/call' ? this.#toolHeaders : undefined;
    if (tools && !tools.known) await operation.wait(() => tools.learn());
    tools?.addTo(headers, params);
    try {
      const result = await operation.send(this.connection, withMeta(this.#context, this.revision, params), headers);
      return method === 'tools/list' && this.#toolHeaders ? this.#toolHeaders.screen(result, params) : result;
    } catch (error) {
      // The tool's schema changed under us, and the call was refused before it ran.
      if (!(tools && mayRelist && isHeaderRefusal(error))) throw error;
      this.#changed('notifications/tools/list_changed');
      return this.#send(operation, false);
    }
  }

  /** One at a time, as a person would want to be asked. */
  async #answerAll(inputRequests: JsonObject, signal: AbortSignal): Promise<JsonObject> {
    const answers: [string, JsonObject][] = [];
    for (const [key, question] of Object.entries(inputRequests)) {
      const { method, params } = isObject(question) ? question : ({} as JsonObject);
      signal.throwIfAborted();
      try {
        answers.push([
          key,
          await this.#context.answerer.answer(String(method), isObject(params) ? params : {}, signal),
        ]);
      } catch (cause) {
        const code = cause instanceof RpcError && cause.code === METHOD_NOT_FOUND ? 'UNSUPPORTED' : 'CALLBACK_FAILED';
        throw new McpwireError(code, `The server's question was not answered: ${messageOf(cause)}`, { cause });
      }
    }
    return Object.fromEntries(answers);
  }

  #listTools(): Promise<unknown> {
    return listAll('tools/list', this.connection, (params) => {
      const operation = new Operation(this.#context, 'tools/list', params);
      return this.request(operation).finally(() => operation.end());
    });
  }

  /** `method` is a notification's, or `*` when any may have been missed. */
  #changed(method: string, uri?: unknown): void {
    this.#cache.invalidate(method, uri);
    if (method === '*' || method === 'notifications/tools/list_changed') this.#toolHeaders?.forget();
  }
}
