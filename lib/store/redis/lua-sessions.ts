/** Sessions and their watches, as Lua that runs inside Redis. */
import { CALLERS } from './lua-callers.ts';
import { KEYS } from './lua-keys.ts';

export const SESSIONS = `${KEYS}${CALLERS}
local function touch(id, idleMs, caller)
  local expiresAt = now() + idleMs
  redis.call('PEXPIREAT', keyOf(id), expiresAt)
  redis.call('ZADD', EXPIRIES, expiresAt, id)
  expireIndexes(caller)
end

-- Joins two texts into one member of a sorted set. The length makes it unambiguous, and equal first texts sort
-- together.
local function pair(first, second)
  return #first .. ':' .. first .. ':' .. second
end

-- The range of the pairs with this first text, starting at a given second text. No UTF-8 text holds the byte 255.
local function bounds(first, from)
  return '[' .. pair(first, from), '(' .. pair(first, string.char(255))
end

local function pairedWith(index, first, from, count)
  local lower, upper = bounds(first, from or '')
  local found = redis.call('ZRANGEBYLEX', index, lower, upper, 'LIMIT', 0, count or -1)
  for i, member in ipairs(found) do found[i] = member:sub(#pair(first, '') + 1) end
  return found
end

-- Returns those of the topics that were watched.
local function unwatch(id, topics)
  local removed = {}
  for _, topic in ipairs(topics) do
    if redis.call('ZREM', WATCHES, pair(id, topic)) == 1 then removed[#removed + 1] = topic end
    redis.call('ZREM', WATCHERS, pair(topic, id))
  end
  return removed
end

local function deleteSession(id)
  redis.call('UNLINK', keyOf(id))
  redis.call('ZREM', EXPIRIES, id)
  redis.call('ZREM', OLDEST, id)
  unwatch(id, pairedWith(WATCHES, id))
  local bytes = redis.call('HGET', USAGE, 'session:' .. id)
  if bytes then
    redis.call('HDEL', USAGE, 'session:' .. id)
    redis.call('HINCRBY', USAGE, 'bytes', 0 - bytes)
  end
  forget(id)
end

-- Deletes a few expired sessions, since Redis does nothing else meanwhile. It runs for each new session, so it keeps
-- up.
local function sweep()
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', EXPIRIES, '-inf', '(' .. now(), 'LIMIT', 0, 32)) do deleteSession(id) end
  -- A 0.1.0 replica that deletes a session leaves its record.
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', DUE, '-inf', '(' .. now(), 'LIMIT', 0, 32)) do
    local leftMs = redis.call('PTTL', keyOf(id))
    if leftMs < 0 then deleteSession(id) else redis.call('ZADD', DUE, now() + leftMs, id) end
  end
end
`;
