/**
 * Sessions and their watches, as Lua that runs inside Redis. docs/replicas.md lays out the keys.
 *
 * All of a session, its log too, is one hash. It therefore expires whole, with no replica running, and no part can
 * outlive another. Five shared keys index the sessions and expire with the last of them. An index may still name a
 * session that has expired; the script that notices calls `deleteSession`.
 */
export const SESSIONS = `
local prefix = ARGV[1]
local EXPIRIES, OLDEST, USAGE = prefix .. 'expiries', prefix .. 'oldest', prefix .. 'usage'
local WATCHES, WATCHERS = prefix .. 'watches', prefix .. 'watchers'

local function keyOf(id)
  return prefix .. 'session:' .. id
end

local function exists(id)
  return redis.call('EXISTS', keyOf(id)) == 1
end

-- Redis's clock, since those of the replicas may differ.
local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function expireIndexes()
  local latest = redis.call('ZRANGE', EXPIRIES, -1, -1, 'WITHSCORES')[2]
  if not latest then return end
  for _, key in ipairs({ EXPIRIES, OLDEST, USAGE, WATCHES, WATCHERS }) do
    redis.call('PEXPIREAT', key, latest)
  end
end

local function touch(id, idleMs)
  local expiresAt = now() + idleMs
  redis.call('PEXPIREAT', keyOf(id), expiresAt)
  redis.call('ZADD', EXPIRIES, expiresAt, id)
  expireIndexes()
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

local function unwatch(id, topics)
  for _, topic in ipairs(topics) do
    redis.call('ZREM', WATCHES, pair(id, topic))
    redis.call('ZREM', WATCHERS, pair(topic, id))
  end
end

local function deleteSession(id)
  redis.call('UNLINK', keyOf(id))
  redis.call('ZREM', EXPIRIES, id)
  redis.call('ZREM', OLDEST, id)
  unwatch(id, pairedWith(WATCHES, id))
  local bytes = redis.call('HGET', USAGE, 'session:' .. id)
  if not bytes then return end
  redis.call('HDEL', USAGE, 'session:' .. id)
  redis.call('HINCRBY', USAGE, 'bytes', 0 - bytes)
end

-- Deletes a few expired sessions, since Redis does nothing else meanwhile. It runs for each new session, so it keeps
-- up.
local function sweep()
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', EXPIRIES, '-inf', '(' .. now(), 'LIMIT', 0, 32)) do deleteSession(id) end
end
`;
