/**
 * The modern era, 2026-07-28, on the server.
 *
 * Nothing is remembered between requests. Each carries its own terms in `_meta`. When a handler needs input, the
 * result is its questions, and the client asks again with the answers. Changes are heard through one long request.
 */
import type { Incoming } from '../jsonrpc/dispatcher.ts';
import type { JsonObject, Notification, Request } from '../jsonrpc/messages.ts';
import { invalidParam, readEnvelope, unsupportedVersion } from '../protocol/envelope.ts';
import { META, metaOf } from '../protocol/meta.ts';
import { METHODS } from '../protocol/methods.ts';
import type { Principal } from '../protocol/principal.ts';
import { findRevision, VERSIONS } from '../protocol/revisions.ts';
import { storeFailed, type Caller, type Topic } from '../protocol/server-seam.ts';
import type { Limits } from '../protocol/server-limits.ts';
import type { Store } from '../store/contract.ts';
import type { Catalog } from './catalog.ts';
import { LISTS, listTopic, tooManySubscriptions } from './changes.ts';
import type { RequestContext } from './context.ts';
import { runFeature } from './features.ts';
import { PendingInput, type Terms } from './input.ts';
import { objectParam, stringParam } from './params.ts';
import { seal, unseal, type Binding } from './request-state.ts';

export class ModernEra {
  readonly #catalog: Catalog;
  readonly #store: Store;
  readonly #limits: Limits;

  constructor(catalog: Catalog, store: Store, limits: Limits) {
    this.#catalog = catalog;
    this.#store = store;
    this.#limits = limits;
  }

  termsOf({ params }: Request): Terms {
    const { protocolVersion, clientCapabilities, logLevel } = readEnvelope(params);
    const revision = findRevision(protocolVersion);
    if (revision?.era !== 'modern') throw unsupportedVersion(protocolVersion);
    return { revision, clientCapabilities, logLevel };
  }

  async answer(request: Request, incoming: Incoming<Caller>, context: RequestContext): Promise<JsonObject> {
    const { method, params = {} } = request;
    const { capabilities, instructions } = this.#catalog;
    if (METHODS.get(method)?.named && isRetry(params)) await this.#takeAnswers(request, context);

    let result: JsonObject | PendingInput;
    if (method === 'server/discover') result = { supportedVersions: VERSIONS, capabilities, instructions };
    else if (method === 'subscriptions/listen') result = await this.#listen(request, incoming);
    else result = await runFeature(this.#catalog, request, context);
    return result instanceof PendingInput
      ? this.#inputRequired(request, context)
      : this.#complete(result, request, context);
  }

  #complete(result: JsonObject, request: Request, { principal }: RequestContext): JsonObject {
    const _meta = { ...metaOf(result), [META.serverInfo]: this.#catalog.info };
    const caching = METHODS.get(request.method)?.cacheable ? this.#caching(request, principal) : undefined;
    return { ...caching, ...result, resultType: 'complete', _meta };
  }

  /** Server, "Caching". A list is the same for everyone, but one that takes a token is not for shared caches. */
  #caching({ method, params = {} }: Request, principal: Principal | undefined): JsonObject {
    if (method !== 'resources/read')
      return { ttlMs: this.#catalog.ttlMs, cacheScope: principal ? 'private' : 'public' };
    const resource = isRetry(params) ? undefined : this.#catalog.resourceAt(params.uri);
    return resource?.caching ?? { ttlMs: 0, cacheScope: 'private' };
  }

  /** Answers are taken with or without a state. Those in the state come last, so a client cannot revise them. */
  async #takeAnswers(request: Request, context: RequestContext): Promise<void> {
    const { inputResponses = {}, requestState } = request.params ?? {};
    const { answers } = context.input;
    for (const [key, answer] of Object.entries(objectParam(inputResponses, 'inputResponses'))) answers.set(key, answer);
    if (requestState === undefined) return;
    const sealingKey = await this.#store.sealingKey().catch(storeFailed);
    const state = unseal(sealingKey, bindingOf(request, context), stringParam(requestState, 'requestState'));
    for (const [key, answer] of state.answers) answers.set(key, answer);
  }

  async #inputRequired(request: Request, context: RequestContext): Promise<JsonObject> {
    const { input } = context;
    const sealingKey = await this.#store.sealingKey().catch(storeFailed);
    const state = { expiresAt: Date.now() + this.#limits.inputTimeoutMs, answers: [...input.used] };
    return {
      resultType: 'input_required',
      inputRequests: Object.fromEntries(input.open),
      requestState: seal(sealingKey, bindingOf(request, context), state),
      _meta: { [META.serverInfo]: this.#catalog.info },
    };
  }

  /** Patterns, "Subscriptions". It lasts until the client cancels it; if the server ends it, it has a result. */
  async #listen({ id, params }: Request, incoming: Incoming<Caller>): Promise<JsonObject> {
    const { route, principal, listens } = incoming.arrival;
    const { honoured, topics } = this.#readFilter(objectParam(params?.notifications, 'notifications'), principal);
    const _meta = { [META.subscriptionId]: id };
    const send = ({ method, params }: Omit<Notification, 'jsonrpc'>): void => {
      if (!incoming.aborted) void route.notify({ jsonrpc: '2.0', method, params: { ...params, _meta } });
    };

    let end = (): void => {};
    const ended = new Promise<void>((resolve) => (end = resolve));
    listens?.add(end);
    incoming.signal.addEventListener('abort', end);
    if (incoming.aborted) end();
    // Subscribing comes before the acknowledgment, so that no change after it is missed. None may be sent before it.
    let acknowledged = false;
    const subscriptions = await Promise.allSettled(
      topics.map(({ name, notification }) => this.#store.subscribe(name, () => acknowledged && send(notification))),
    );
    try {
      if (subscriptions.some(({ status }) => status === 'rejected')) storeFailed();
      send({ method: 'notifications/subscriptions/acknowledged', params: { notifications: honoured } });
      acknowledged = true;
      await ended;
      return { _meta };
    } finally {
      listens?.delete(end);
      for (const subscription of subscriptions) if (subscription.status === 'fulfilled') subscription.value();
    }
  }

  /** The part of a filter that this server can honour, and the topics for it. */
  #readFilter(filter: JsonObject, principal: Principal | undefined): { honoured: JsonObject; topics: Topic[] } {
    const { capabilities } = this.#catalog;
    const lists = LISTS.filter((list) => filter[`${list}ListChanged`] === true && capabilities[list]);
    const honoured: JsonObject = Object.fromEntries(lists.map((list) => [`${list}ListChanged`, true]));
    const { resourceSubscriptions: asked = [] } = filter;
    if (!Array.isArray(asked)) throw invalidParam('notifications.resourceSubscriptions', 'an array');
    if (asked.length > this.#limits.maxSubscriptions) throw tooManySubscriptions(this.#limits.maxSubscriptions);

    const uris = capabilities.resources
      ? [...new Set(asked)].map((uri) => stringParam(uri, 'each of resourceSubscriptions'))
      : [];
    if (uris.length > 0) honoured.resourceSubscriptions = uris;
    return {
      honoured,
      topics: [...lists.map(listTopic), ...uris.flatMap((uri) => this.#catalog.topicsOf(uri, principal))],
    };
  }
}

function isRetry({ inputResponses, requestState }: JsonObject): boolean {
  return inputResponses !== undefined || requestState !== undefined;
}

function bindingOf({ method, params = {} }: Request, { principal }: RequestContext): Binding {
  return { principal: principal?.id, method, name: params.name, uri: params.uri, arguments: params.arguments ?? {} };
}
