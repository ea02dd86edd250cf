/** `mcpwire/redis`: the store that makes several processes one server. */
export { redisStore } from './store.ts';

export type { RedisStoreOptions } from './store.ts';
