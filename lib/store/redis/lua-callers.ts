/**
 * Each caller's share of the sessions, as Lua that runs inside Redis, after that of lua-keys.ts. These keys are a format
 * of their own, beside the sessions. docs/replicas.md lays them out.
 *
 * A 0.1.0 replica on the same Redis makes, uses and deletes sessions without knowing of them. So a session gets its
 * record when we first meet it, and whatever a record says is checked against the session before it is acted on.
 */
import { IN_USE_MS } from '../contract.ts';

export const CALLERS = `
local function recordOf(id)
  local text = redis.call('HGET', RECORDS, id)
  return text and cjson.decode(text)
end

local function saveRecord(id, record)
  redis.call('HSET', RECORDS, id, cjson.encode(record))
end

local function isPrincipal(caller)
  return caller:find('^principal:') ~= nil
end

local function countOf(caller)
  return redis.call('ZCARD', IDLE .. caller)
end

local function rank(index, caller, amount)
  if amount > 0 then redis.call('ZADD', index, amount, caller) else redis.call('ZREM', index, caller) end
end

-- A session's place is the time from which it is idle. While a replica uses it, that is when the replica's mark lapses.
local function requeue(id, record)
  local time = exactlyNow()
  local idleFrom = time
  for replica, lapsesAt in pairs(record.replicas) do
    if lapsesAt > time then idleFrom = math.max(idleFrom, lapsesAt) else record.replicas[replica] = nil end
  end
  redis.call('ZADD', IDLE .. record.caller, idleFrom, id)
  saveRecord(id, record)
end

local function markInUse(id, record, replica)
  if replica then record.replicas[replica] = now() + ${IN_USE_MS} end
  requeue(id, record)
end

local function oldestIdle(caller)
  return redis.call('ZRANGEBYSCORE', IDLE .. caller, '-inf', exactlyNow(), 'LIMIT', 0, 1)[1]
end

local function charged(field)
  return tonumber(redis.call('HGET', CHARGED, field) or 0)
end

local function charge(record, bytes)
  if bytes == record.charged then return end
  for _, field in ipairs({ record.caller, 'all' }) do
    if redis.call('HINCRBY', CHARGED, field, bytes - record.charged) <= 0 then redis.call('HDEL', CHARGED, field) end
  end
  record.charged = bytes
end

-- Copies the size and age of a session's log into its caller's indexes.
local function noteLog(id, record)
  local bytes = tonumber(redis.call('HGET', USAGE, 'session:' .. id) or 0)
  local serial = redis.call('ZSCORE', OLDEST, id)
  local total = tonumber(redis.call('ZSCORE', LOGS, record.caller) or 0)
  rank(LOGS, record.caller, total + bytes - record.logged)
  record.logged = bytes
  saveRecord(id, record)
  if not serial then
    redis.call('ZREM', OLDEST_OF .. record.caller, id)
  elseif redis.call('ZADD', OLDEST_OF .. record.caller, serial, id) == 1 then
    expireIndexes(record.caller)
  end
end

local function enrol(id, caller, replica)
  local record = { caller = caller, replicas = {}, fieldBytes = 0, topicBytes = 0, charged = 0, logged = 0 }
  markInUse(id, record, replica)
  noteLog(id, record)
  rank(COUNTS, caller, countOf(caller))
  redis.call('ZADD', DUE, now() + redis.call('PTTL', keyOf(id)), id)
  expireIndexes(caller)
  return record
end

-- Once the session's log has been taken out of USAGE and OLDEST.
local function forget(id)
  local record = recordOf(id)
  redis.call('ZREM', DUE, id)
  if not record then return end
  redis.call('ZREM', IDLE .. record.caller, id)
  rank(COUNTS, record.caller, countOf(record.caller))
  charge(record, 0)
  noteLog(id, record)
  redis.call('HDEL', RECORDS, id)
end
`;
