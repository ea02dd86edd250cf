/** Puts a server to work for some transport ends: settles the limits and the store, and chooses each request's era. */
import { McpwireError } from '../jsonrpc/errors.ts';
import { isId } from '../jsonrpc/messages.ts';
import { isModern } from '../protocol/envelope.ts';
import type { Limits, Service } from '../protocol/serving.ts';
import type { Store } from '../store/contract.ts';
import { memoryStore } from '../store/memory.ts';
import { Catalog } from './catalog.ts';
import type { Server } from './definitions.ts';
import { LegacyEra } from './legacy.ts';
import { ModernEra } from './modern.ts';

export interface ServiceOptions extends Partial<Limits> {
  /** Where sessions, the replay log and the change bus live. Default: this process's memory. */
  readonly store?: Store | undefined;
}

export interface RunningService {
  readonly service: Service;
  readonly store: Store;
  readonly limits: Limits;
  stop(): Promise<void>;
}

const MIB = 1024 * 1024;
const MINUTE = 60_000;
/** Node's timers, and ws's limit, are 32-bit. */
const MAX_LIMIT = 2 ** 31 - 1;

const DEFAULT_LIMITS: Limits = {
  maxMessageBytes: 64 * MIB,
  maxDepth: 256,
  maxInFlight: 1024,
  maxUnsentBytes: 16 * MIB,
  maxSubscriptions: 1024,
  maxSessions: 20_000,
  sessionIdleMs: 30 * MINUTE,
  maxReplayEvents: 10_000,
  maxReplayBytes: 16 * MIB,
  maxTotalReplayBytes: 256 * MIB,
  inputTimeoutMs: 10 * MINUTE,
  keepAliveMs: 15_000,
  shutdownMs: 5000,
};

export function catalogOf(server: Server): Catalog {
  if (server instanceof Catalog) return server;
  throw new TypeError('The first argument must be a server from createServer.');
}

export function startService(catalog: Catalog, options: ServiceOptions): RunningService {
  const limits = readLimits(options);
  const { store = memoryStore() } = options;
  const legacy = new LegacyEra(catalog, limits);
  const modern = new ModernEra(catalog, store, limits);

  const service: Service = {
    answer: (request, incoming) => (isModern(request.params) ? modern : legacy).answer(request, incoming),
    notified({ method, params }, { session }) {
      if (method !== 'notifications/cancelled' || !isId(params?.requestId)) return;
      const reason = typeof params.reason === 'string' ? `: ${params.reason}` : '.';
      session?.dispatcher.abort(
        params.requestId,
        new McpwireError('ABORTED', `The client cancelled the request${reason}`),
      );
    },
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

function readLimits(options: Partial<Limits>): Limits {
  const limits = { ...DEFAULT_LIMITS };
  for (const name of Object.keys(limits) as (keyof Limits)[]) {
    const value = options[name] ?? limits[name];
    const least = name === 'shutdownMs' ? 0 : 1;
    if (typeof value !== 'number' || !(value >= least))
      throw new TypeError(`${name} must be a number, ${least} or more.`);
    limits[name] = name === 'maxTotalReplayBytes' ? value : Math.min(Math.floor(value), MAX_LIMIT);
  }
  return limits;
}
