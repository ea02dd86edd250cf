/**
 * The legacy era, 2024-11-05 to 2025-11-25, on the server.
 *
 * `initialize` agrees on terms once, and the session remembers them, with the log level and the subscriptions. When a
 * handler needs input, the server sends requests of its own and runs the handler again with their results.
 */
import { randomUUID } from 'node:crypto';
import type { Incoming } from '../jsonrpc/dispatcher.ts';
import { INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, messageOf, RpcError } from '../jsonrpc/errors.ts';
import type { JsonObject, Request } from '../jsonrpc/messages.ts';
import { readLogLevel } from '../protocol/envelope.ts';
import { META } from '../protocol/meta.ts';
import { METHODS } from '../protocol/methods.ts';
import { findRevision, newestRevision } from '../protocol/revisions.ts';
import { storeFailed, type Caller, type Session } from '../protocol/server-seam.ts';
import type { Limits } from '../protocol/server-limits.ts';
import type { ServerCapabilities } from '../protocol/types.ts';
import type { Catalog } from './catalog.ts';
import { LISTS, listTopic, tooManySubscriptions, type List } from './changes.ts';
import type { RequestContext } from './context.ts';
import { methodNotFound, runFeature } from './features.ts';
import { PendingInput, type Question, type Terms } from './input.ts';
import { objectParam, stringParam } from './params.ts';

const MAX_ROUNDS = 100;
const NOT_INITIALIZED = `Send initialize first, or give _meta["${META.protocolVersion}"] in each request.`;
const STATELESS = 'This request needs input, which a stateless server can ask only of a 2026-07-28 client.';

export class LegacyEra {
  readonly #catalog: Catalog;
  readonly #limits: Limits;

  constructor(catalog: Catalog, limits: Limits) {
    this.#catalog = catalog;
    this.#limits = limits;
  }

  /** Nothing waits for `notifications/initialized`: over HTTP the next request can overtake it. */
  termsOf({ method }: Request, { session, revision: sessionless }: Caller): Terms {
    if (sessionless)
      return { revision: sessionless, clientCapabilities: {}, logLevel: undefined, cannotAsk: STATELESS };
    const { protocolVersion, clientCapabilities = {}, logLevel = 'info' } = session?.state ?? {};
    if (!protocolVersion && METHODS.has(method) && method !== 'initialize' && method !== 'ping') {
      throw new RpcError(INVALID_PARAMS, NOT_INITIALIZED);
    }
    return { revision: findRevision(protocolVersion) ?? newestRevision('legacy'), clientCapabilities, logLevel };
  }

  async answer(request: Request, { arrival: caller }: Incoming<Caller>, context: RequestContext): Promise<JsonObject> {
    const { method, params = {} } = request;
    if (method === 'ping') return {};
    if (method === 'initialize') return this.#initialize(params, caller.session);
    if (METHODS.get(method)?.era === 'legacy') return this.#remember(request, caller).then(() => ({}));

    for (let round = 0; round <= MAX_ROUNDS; round++) {
      const result = await runFeature(this.#catalog, request, context);
      if (!(result instanceof PendingInput)) return result;
      await this.#ask(result, caller, context.signal);
    }
    throw new RpcError(INTERNAL_ERROR, `The handler was still asking for input after ${MAX_ROUNDS} rounds.`);
  }

  async #initialize(params: JsonObject, session: Session | undefined): Promise<JsonObject> {
    const asked = findRevision(stringParam(params.protocolVersion, 'protocolVersion'));
    const clientCapabilities = objectParam(params.capabilities ?? {}, 'capabilities');
    if (session?.state.protocolVersion) throw new RpcError(INVALID_REQUEST, 'This session is already initialized.');
    const { version: protocolVersion } = asked?.era === 'legacy' ? asked : newestRevision('legacy');
    const { info, instructions, capabilities } = this.#catalog;

    if (session) {
      const lists = this.#lists().map(listTopic);
      await Promise.all([
        session.update({ protocolVersion, clientCapabilities }),
        session.watch(lists, lists.length),
      ]).catch(storeFailed);
    }
    return {
      protocolVersion,
      capabilities: session ? capabilities : withoutSession(capabilities),
      serverInfo: info,
      instructions,
    };
  }

  /** The log level, and subscribing and unsubscribing. */
  async #remember({ method, params = {} }: Request, { session, principal }: Caller): Promise<void> {
    if (!session) throw methodNotFound(method);
    if (method === 'logging/setLevel')
      return session.update({ logLevel: readLogLevel(params.level, 'level') }).catch(storeFailed);
    const topics = this.#catalog.topicsOf(stringParam(params.uri, 'uri'), principal);
    if (method === 'resources/unsubscribe') return session.unwatch(topics).catch(storeFailed);

    const { maxSubscriptions } = this.#limits;
    const watching = await session
      .watch(topics, this.#lists().length + maxSubscriptions * topics.length)
      .catch(storeFailed);
    if (!watching) throw tooManySubscriptions(maxSubscriptions);
  }

  /** Sends the open questions on the request's own route, all at once, and waits for their answers. */
  async #ask(questions: PendingInput, { session, route }: Caller, signal: AbortSignal): Promise<void> {
    if (!session) throw new RpcError(INVALID_REQUEST, STATELESS);
    signal.throwIfAborted();

    const { dispatcher } = session;
    const calls = [...questions.open].map(([key, question]) => ({
      key,
      ...dispatcher.call(route, question.method, paramsOf(question)),
    }));
    questions.open.clear();
    const withdraw = (reason: string): void =>
      calls.forEach(({ id }) => dispatcher.cancel(id, reason, () => new Error(reason)));
    const onAbort = (): void => withdraw('The request has ended.');
    const { inputTimeoutMs } = this.#limits;
    const timer = setTimeout(withdraw, inputTimeoutMs, `No answer came within ${inputTimeoutMs} ms (inputTimeoutMs).`);
    signal.addEventListener('abort', onAbort);
    try {
      await Promise.all(calls.map(async ({ key, result }) => questions.answers.set(key, await result)));
    } catch (error) {
      onAbort();
      throw new RpcError(INTERNAL_ERROR, `Asking the client for input failed: ${messageOf(error)}`);
    } finally {
      clearTimeout(timer);
      signal.removeEventListener('abort', onAbort);
    }
  }

  #lists(): List[] {
    return LISTS.filter((list) => this.#catalog.capabilities[list]);
  }
}

/** With no session there is nowhere to keep a log level or a subscription, and no stream for changes. */
function withoutSession({ tools, prompts, resources, completions }: ServerCapabilities): ServerCapabilities {
  return { tools: tools && {}, prompts: prompts && {}, resources: resources && {}, completions };
}

/** Only this era gives a URL elicitation an id. */
function paramsOf({ params }: Question): JsonObject {
  return params.mode === 'url' ? { elicitationId: randomUUID(), ...params } : params;
}
