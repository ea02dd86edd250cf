/**
 * Puts a server to work for some transport ends. Every request, on any of them, takes this way:
 *
 *   which era?  ->  on what terms?  ->  does the method exist?  ->  the era answers
 */
import type { Incoming } from '../jsonrpc/dispatcher.ts';
import { McpwireError, RpcError } from '../jsonrpc/errors.ts';
import { isId, type JsonObject, type Notification, type Request } from '../jsonrpc/messages.ts';
import { isModern } from '../protocol/envelope.ts';
import { readLimits, type Limits } from '../protocol/server-limits.ts';
import type { Caller, Service } from '../protocol/server-seam.ts';
import type { OpaqueStore, Store } from '../store/contract.ts';
import { memoryStore } from '../store/memory.ts';
import { Catalog } from './catalog.ts';
import { RequestContext } from './context.ts';
import type { Server } from './definitions.ts';
import { requireMethod } from './features.ts';
import { LegacyEra } from './legacy.ts';
import { ModernEra } from './modern.ts';

export interface StoreOption {
  /** Where sessions, the replay log and the change bus live. Default: this process's memory. */
  readonly store?: OpaqueStore | undefined;
}

export interface RunningService {
  readonly service: Service;
  readonly store: Store;
  readonly limits: Limits;
  stop(): Promise<void>;
}

export function catalogOf(server: Server): Catalog {
  if (server instanceof Catalog) return server;
  throw new TypeError('The first argument must be a server from createServer.');
}

export function startService(catalog: Catalog, options: StoreOption & Partial<Limits>): RunningService {
  const limits = readLimits(options);
  const store = (options.store as Store | undefined) ?? memoryStore();
  const legacy = new LegacyEra(catalog, limits);
  const modern = new ModernEra(catalog, store, limits);

  async function answer(request: Request, incoming: Incoming<Caller>): Promise<JsonObject> {
    const era = isModern(request.params) ? modern : legacy;
    const terms = era.termsOf(request, incoming.arrival);
    requireMethod(request.method, terms.revision.era, catalog.capabilities);
    const context = new RequestContext(request, incoming, terms, catalog.report);
    try {
      return await era.answer(request, incoming, context);
    } catch (error) {
      if (!(error instanceof RpcError)) context.report(error);
      throw error;
    } finally {
      context.answered = true;
    }
  }

  const service: Service = {
    answer,
    notified,
    scopesFor: (request) => catalog.entryFor(request)?.scopes ?? [],
    mirroredBy: ({ method, params }) => (method === 'tools/call' && catalog.tools.get(params?.name)?.mirrored) || [],
  };

  const release = store.use(catalog.report);
  const detach = catalog.publisher.attach(store);
  function stop(): Promise<void> {
    detach();
    return release();
  }
  return { service, store, limits, stop };
}

/** A notification does not say its era, and need not: a client's cancellation names its own request in both. */
function notified({ method, params }: Notification, { session }: Caller): void {
  if (method !== 'notifications/cancelled' || !isId(params?.requestId)) return;
  const reason = `The client cancelled the request${typeof params.reason === 'string' ? `: ${params.reason}` : '.'}`;
  session?.dispatcher.abort(params.requestId, new McpwireError('ABORTED', reason));
}
