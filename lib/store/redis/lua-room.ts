/** Making room for a session, or for what it remembers, as Lua that runs inside Redis, after that of lua-log.ts. */
import { GET_STREAM } from '../contract.ts';
import { TOPIC_BYTES, UNCHARGED_BYTES, VALUE_BYTES } from '../session-bytes.ts';

export const ROOM = `
local CALLERS_TRIED = 32

-- It may have a follower after all, on a 0.1.0 replica.
local function evict(caller, id)
  endFollower(load(id, 'stream:${GET_STREAM}') or {})
  deleteSession(id)
  redis.call('ZREM', IDLE .. caller, id)
end

local function isFull(limits)
  return redis.call('ZCOUNT', EXPIRIES, now(), '+inf') >= limits.maxSessions
end

-- Returns the limit that leaves no room for one more session, if any.
local function makeRoomForSession(caller, limits)
  if caller and isPrincipal(caller) and countOf(caller) >= limits.maxSessionsPerPrincipal then
    local id = oldestIdle(caller)
    if not id then return 'maxSessionsPerPrincipal' end
    evict(caller, id)
  end
  for _ = 1, CALLERS_TRIED do
    if not isFull(limits) then return nil end
    local most = caller and redis.call('ZRANGE', COUNTS, -1, -1)[1]
    if not most then break end
    local id = oldestIdle(most)
    if id and countOf(most) <= countOf(caller) + 1 then break end
    -- A caller with no idle session leaves the ranking until it has one.
    if id then evict(most, id) else rank(COUNTS, most, 0) end
  end
  return 'maxSessions'
end

local function bytesOfFields(text)
  return #text + select(2, text:gsub('[{[,]', '')) * ${VALUE_BYTES}
end

local function bytesOfTopics(topics)
  local bytes = 0
  for _, topic in ipairs(topics) do bytes = bytes + #topic + ${TOPIC_BYTES} end
  return bytes
end

-- Returns the limit that keeps a session from remembering this much, if any. A session of 0.1.0 has no such limits.
local function resize(id, record, fieldBytes, topicBytes)
  local limits = load(id, 'limits')
  if topicBytes > (limits.maxSubscriptionBytes or math.huge) then return 'maxSubscriptionBytes' end
  local caller, bytes = record.caller, math.max(fieldBytes + topicBytes - ${UNCHARGED_BYTES}, 0)
  local more = bytes - record.charged
  if more > 0 then
    while charged(caller) + more > (limits.maxCallerSessionBytes or math.huge) do
      local oldest = isPrincipal(caller) and oldestIdle(caller)
      if not oldest or oldest == id then return 'maxCallerSessionBytes' end
      evict(caller, oldest)
    end
    if charged('all') + more > (limits.maxTotalSessionBytes or math.huge) then return 'maxTotalSessionBytes' end
  end
  charge(record, bytes)
  record.fieldBytes, record.topicBytes = fieldBytes, topicBytes
  saveRecord(id, record)
  if more > 0 then expireIndexes() end
end
`;
