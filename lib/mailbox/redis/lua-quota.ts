/**
 * What each sender has used of its quota, as Lua that runs inside Redis. docs/mailbox.md lays out the keys.
 *
 * A 0.1.0 replica acknowledges mail without giving its quota back, and Redis may evict an inbox. So each counted
 * message is listed, and before a sender is refused, some of its list is checked against the mail.
 */
import { KEY_LIFE_MS } from '../storage.ts';
import { KEYS, QUOTA_KEYS } from './keys.ts';

export const QUOTA = `
local MAIL = '${KEYS.mail('')}'
local USED, SENT, SENDERS = '${QUOTA_KEYS.used('')}', '${QUOTA_KEYS.sent('')}', '${QUOTA_KEYS.senders('')}'
local KEY_COUNT = '${QUOTA_KEYS.keys('')}'
local CHECKED_AT_ONCE = 200

local function used(from, field)
  return tonumber(redis.call('HGET', USED .. from, field) or 0)
end

local function addUsed(from, field, amount)
  if redis.call('HINCRBY', USED .. from, field, amount) <= 0 then redis.call('HDEL', USED .. from, field) end
end

local function count(from, to, id, bytes, keyed)
  redis.call('HSET', SENT .. from, id, bytes .. ' ' .. to)
  redis.call('HSET', SENDERS .. to, id, from)
  addUsed(from, 'bytes', bytes)
  addUsed(from, 'to:' .. to, 1)
  if keyed and redis.call('INCR', KEY_COUNT .. from) == 1 then
    redis.call('PEXPIRE', KEY_COUNT .. from, ${KEY_LIFE_MS})
  end
end

local function giveBack(from, id)
  local entry = redis.call('HGET', SENT .. from, id)
  if not entry then return end
  local bytes, to = entry:match('^(%d+) (.*)$')
  redis.call('HDEL', SENT .. from, id)
  redis.call('HDEL', SENDERS .. to, id)
  addUsed(from, 'bytes', 0 - bytes)
  addUsed(from, 'to:' .. to, -1)
  if redis.call('EXISTS', SENT .. from) == 0 then redis.call('DEL', USED .. from) end
end

local function giveBackWhatIsGone(from)
  local cursor = redis.call('HGET', USED .. from, 'cursor') or '0'
  local nextCursor, entries = unpack(redis.call('HSCAN', SENT .. from, cursor, 'COUNT', CHECKED_AT_ONCE))
  redis.call('HSET', USED .. from, 'cursor', nextCursor)
  for i = 1, #entries, 2 do
    local id, to = entries[i], entries[i + 1]:match(' (.*)$')
    if redis.call('HEXISTS', MAIL .. to, id) == 0 then giveBack(from, id) end
  end
  if redis.call('EXISTS', SENT .. from) == 0 then redis.call('DEL', USED .. from) end
end

-- The limit that one more message would pass, if any.
local function passedLimit(from, to, bytes, keyed, quota)
  local function passed()
    if used(from, 'to:' .. to) >= quota.maxSenderMessages then return 'maxSenderMessages' end
    if used(from, 'bytes') + bytes > quota.maxSenderBytes then return 'maxSenderBytes' end
  end
  if keyed and tonumber(redis.call('GET', KEY_COUNT .. from) or 0) >= quota.maxSenderKeys then return 'maxSenderKeys' end
  if not passed() then return nil end
  giveBackWhatIsGone(from)
  return passed()
end
`;
