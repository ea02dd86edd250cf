/**
 * Mail in Redis. Each operation is one script, so replicas never see half of one, and Redis writes it to its
 * append-only file as one transaction before it replies.
 */
import { Script } from '../../store/redis/connection.ts';
import type { RedisConnection } from '../../store/redis/connection.ts';
import { KEY_LIFE_MS, MAX_WAITING } from '../storage.ts';
import type { MailStore, Message } from '../storage.ts';
import { KEYS } from './keys.ts';

// A Redis that is out of memory refuses a script's first write or none, so a send fails whole.
const ADD = new Script(`
  local inbox, mail, key = KEYS[1], KEYS[2], KEYS[3]
  local id, json = ARGV[1], ARGV[2]
  local first = key and redis.call('GET', key)
  if first then return { first, redis.call('HEXISTS', mail, first) } end
  if redis.call('ZCARD', inbox) >= ${MAX_WAITING} then return false end

  local last = redis.call('ZRANGE', inbox, -1, -1, 'WITHSCORES')[2] or 0
  redis.call('HSET', mail, id, json)
  redis.call('ZADD', inbox, last + 1, id)
  if key then redis.call('SET', key, id, 'PX', ${KEY_LIFE_MS}) end
  return { id, 1 }
`);

const OLDEST = new Script(`
  local inbox, mail = KEYS[1], KEYS[2]
  local limit, room = tonumber(ARGV[1]), tonumber(ARGV[2])
  local found = {}
  for _, id in ipairs(redis.call('ZRANGE', inbox, 0, limit - 1)) do
    local json = redis.call('HGET', mail, id)
    if json then
      room = room - #json
      if room < 0 and #found > 0 then break end
      found[#found + 1] = json
    else
      -- Redis has evicted the message. Remove its id, or it would block later mail.
      redis.call('ZREM', inbox, id)
    end
  end
  return found
`);

const REMOVE = new Script(`
  local inbox, mail = KEYS[1], KEYS[2]
  redis.call('HDEL', mail, unpack(ARGV))
  return redis.call('ZREM', inbox, unpack(ARGV))
`);

const keysOf = (agent: string): string[] => [KEYS.inbox(agent), KEYS.mail(agent)];

export function redisMail(connection: RedisConnection): MailStore {
  return {
    async add(to, message, key) {
      const keys = key ? [...keysOf(to), KEYS.sent(key)] : keysOf(to);
      const reply = await connection.evaluate<[string, number] | null>(ADD, keys, [
        message.id,
        JSON.stringify(message),
      ]);
      return reply ? { id: reply[0], waiting: reply[1] === 1 } : 'inbox-full';
    },
    async idOf(key) {
      return (await connection.run((redis) => redis.get(KEYS.sent(key)))) ?? undefined;
    },
    async oldest(agent, limit, maxBytes) {
      const found = await connection.evaluate<string[]>(OLDEST, keysOf(agent), [limit, maxBytes]);
      return found.map((json) => JSON.parse(json) as Message);
    },
    remove: (agent, ids) => connection.evaluate(REMOVE, keysOf(agent), ids),
    // The storage owns the connection, and closes it.
    async close() {},
  };
}
