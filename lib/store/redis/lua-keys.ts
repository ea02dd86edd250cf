/**
 * The keys and their expiry, as the Lua with which most scripts begin. docs/replicas.md lays out the keys.
 *
 * All of a session, its log too, is one hash. It therefore expires whole, with no replica running, and no part can
 * outlive another. Shared keys index the sessions and expire with the last of them. An index may still name a session
 * that has expired; the script that notices calls `deleteSession`.
 */
export const KEYS = `
local prefix = ARGV[1]
local EXPIRIES, OLDEST, USAGE = prefix .. 'expiries', prefix .. 'oldest', prefix .. 'usage'
local WATCHES, WATCHERS = prefix .. 'watches', prefix .. 'watchers'

local callers = prefix:sub(1, -#'store:v1:' - 1) .. 'callers:v1:'
local RECORDS, DUE, CHARGED = callers .. 'sessions', callers .. 'due', callers .. 'charged'
local COUNTS, LOGS = callers .. 'counts', callers .. 'logs'
-- A caller's name follows these.
local IDLE, OLDEST_OF = callers .. 'idle:', callers .. 'oldest:'

local function keyOf(id)
  return prefix .. 'session:' .. id
end

local function exists(id)
  return redis.call('EXISTS', keyOf(id)) == 1
end

-- In milliseconds, by Redis's clock, since those of the replicas may differ.
local function exactlyNow()
  local time = redis.call('TIME')
  return time[1] * 1000 + time[2] / 1000
end

local function now()
  return math.floor(exactlyNow())
end

local function expireIndexes(caller)
  local latest = redis.call('ZRANGE', EXPIRIES, -1, -1, 'WITHSCORES')[2]
  if not latest then return end
  for _, key in ipairs({ EXPIRIES, OLDEST, USAGE, WATCHES, WATCHERS, RECORDS, DUE, CHARGED, COUNTS, LOGS }) do
    redis.call('PEXPIREAT', key, latest)
  end
  if not caller then return end
  redis.call('PEXPIREAT', IDLE .. caller, latest)
  redis.call('PEXPIREAT', OLDEST_OF .. caller, latest)
end
`;
