// The store contract and the rules for replicas, as on the memory store, with a real Redis between two stores.
import { randomUUID } from 'node:crypto';
import t from 'tap';
import { redisStore } from 'mcpwire/redis';
import { redisMissing, startRedis } from '../../fixtures/redis.js';
import { replicaRules } from './replica-rules.js';
import { storeContract } from './store-contract.js';

await t.test('the Redis store keeps the contract', { skip: redisMissing }, async (t) => {
  const { url, close } = await startRedis();
  t.teardown(close);
  function open() {
    const keyPrefix = randomUUID();
    return [redisStore({ url, keyPrefix }), redisStore({ url, keyPrefix })];
  }
  storeContract(t, open);
  replicaRules(t, open);
});
