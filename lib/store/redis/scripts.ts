/**
 * The store's operations, one script each, so that replicas never see one half done. The first argument of every
 * script is the prefix of the keys.
 */
import { GET_STREAM } from '../contract.ts';
import { Script } from './connection.ts';
import { LOG } from './lua-log.ts';
import { SESSIONS } from './lua-sessions.ts';

export const CREATE = new Script(`${SESSIONS}
local id, fields, limitsText = ARGV[2], ARGV[3], ARGV[4]
local limits = cjson.decode(limitsText)
if redis.call('ZCOUNT', EXPIRIES, now(), '+inf') >= limits.maxSessions then return 0 end
redis.call('HSET', keyOf(id), 'fields', fields, 'limits', limitsText, 'queued', 0, 'dropped', 0)
touch(id, limits.sessionIdleMs)
sweep()
return 1
`);

export const READ = new Script(`${SESSIONS}
local id = ARGV[2]
local fields, limits = unpack(redis.call('HMGET', keyOf(id), 'fields', 'limits'))
if fields then touch(id, cjson.decode(limits).sessionIdleMs) end
return fields
`);

export const UPDATE = new Script(`${SESSIONS}
local id, changes = ARGV[2], cjson.decode(ARGV[3])
if not exists(id) then return end
local fields = cjson.decode(redis.call('HGET', keyOf(id), 'fields'))
for name, value in pairs(changes) do fields[name] = value end
redis.call('HSET', keyOf(id), 'fields', cjson.encode(fields))
`);

export const DELETE = new Script(`${SESSIONS}${LOG}
local id = ARGV[2]
for _, field in ipairs(redis.call('HKEYS', keyOf(id))) do
  if field:find('^stream:') then endFollower(load(id, field)) end
end
deleteSession(id)
`);

export const APPEND = new Script(`${SESSIONS}${LOG}
return append(ARGV[2], ARGV[3], ARGV[4], ARGV[5] == 'last')
`);

export type Replay = [missed: string[], finished: 0 | 1, sessionMs: number];

export const FOLLOW = new Script(`${SESSIONS}${LOG}
local id, name, after, channel = ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5]
local stream = load(id, 'stream:' .. name)
if not stream or after < stream.lost or after > stream.length then return false end
if not stream.finished then
  local previous = { follower = stream.follower }
  stream.follower = channel
  saveStream(id, name, stream)
  endFollower(previous)
end
local missed = {}
for position = after + 1, stream.length do
  missed[#missed + 1] = redis.call('HGET', keyOf(id), eventField(name, position))
end
return { missed, stream.finished and 1 or 0, redis.call('PTTL', keyOf(id)) }
`);

export const TIME_LEFT = new Script(`${SESSIONS}
return redis.call('PTTL', keyOf(ARGV[2]))
`);

export type Published = [hadSubscriber: 0 | 1, nextWatcher?: string];

/**
 * A thousand watchers at a time, so that Redis serves others in between. Subscribers get it with the first thousand.
 */
export const PUBLISH = new Script(`${SESSIONS}${LOG}
local topic, channel, message, from = ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local watchers = pairedWith(WATCHERS, topic, from, 1001)
for i = 1, math.min(#watchers, 1000) do
  local id = watchers[i]
  if not append(id, '${GET_STREAM}', message, false) and not exists(id) then deleteSession(id) end
end
return { from == '' and send(channel, message) and 1 or 0, watchers[1001] }
`);

export const READ_LARGE_MESSAGE = new Script(`
local parcel = ARGV[2]
local text = redis.call('HGET', parcel, 'text')
if text and redis.call('HINCRBY', parcel, 'readers', -1) <= 0 then redis.call('UNLINK', parcel) end
return text
`);

export const WATCH = new Script(`${SESSIONS}
local id, maxTopics = ARGV[2], tonumber(ARGV[3])
if not exists(id) then return 1 end
local added = {}
for i = 4, #ARGV do
  if not redis.call('ZSCORE', WATCHES, pair(id, ARGV[i])) then added[#added + 1] = ARGV[i] end
end
if redis.call('ZLEXCOUNT', WATCHES, bounds(id, '')) + #added > maxTopics then return 0 end
for _, topic in ipairs(added) do
  redis.call('ZADD', WATCHES, 0, pair(id, topic))
  redis.call('ZADD', WATCHERS, 0, pair(topic, id))
end
expireIndexes()
return 1
`);

export const UNWATCH = new Script(`${SESSIONS}
for i = 3, #ARGV do unwatch(ARGV[2], { ARGV[i] }) end
`);

export const RENEW_LEASE = new Script(`
redis.call('SET', ARGV[1] .. 'lease:' .. ARGV[2], 1, 'PX', ARGV[3])
`);

export const HAS_LEASE = new Script(`
return redis.call('EXISTS', ARGV[1] .. 'lease:' .. ARGV[2])
`);

export const SEALING_KEY = new Script(`
local key, offered = ARGV[1] .. 'sealing-key', ARGV[2]
if redis.call('EXISTS', key) == 0 then redis.call('SET', key, offered) end
return redis.call('GET', key)
`);
