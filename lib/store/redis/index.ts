/** `mcpwire/redis`: the store that makes several processes one server. */
import type { OpaqueStore } from '../contract.ts';
import { redisStore as openStore, type RedisStoreOptions } from './store.ts';

export type { RedisStoreOptions };

/** A store for `listen` or `createHandler`. Servers that are given the same Redis and `keyPrefix` are replicas. */
export const redisStore: (options: RedisStoreOptions) => OpaqueStore = openStore;
