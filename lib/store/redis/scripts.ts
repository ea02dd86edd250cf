/**
 * The store's operations, one script each, so that replicas never see one half done. The first argument of every
 * script is the prefix of the keys.
 */
import { GET_STREAM } from '../contract.ts';
import { Script } from './connection.ts';
import { LOG } from './lua-log.ts';
import { ROOM } from './lua-room.ts';
import { SESSIONS } from './lua-sessions.ts';

/** Gives the limit that leaves no room, or nothing. So do UPDATE and WATCH. */
export const CREATE = new Script(`${SESSIONS}${LOG}${ROOM}
local id, fields, limitsText, caller, replica = unpack(ARGV, 2)
local limits = cjson.decode(limitsText)
-- A Redis that is full refuses only a script's first write, and only one that adds. So this comes before any deletion.
redis.call('HSET', keyOf(id), 'fields', fields, 'limits', limitsText, 'queued', 0, 'dropped', 0)
sweep()
local passed = makeRoomForSession(caller, limits)
if not passed then
  touch(id, limits.sessionIdleMs)
  passed = caller and resize(id, enrol(id, caller, replica), bytesOfFields(fields), 0)
end
if passed then deleteSession(id) end
return passed
`);

export const READ = new Script(`${SESSIONS}
local id, replica = ARGV[2], ARGV[3]
local fields, limits = unpack(redis.call('HMGET', keyOf(id), 'fields', 'limits'))
if not fields then return false end
local record = recordOf(id)
touch(id, cjson.decode(limits).sessionIdleMs, record and record.caller)
if record then
  markInUse(id, record, replica)
elseif replica then
  local owner = cjson.decode(fields).owner or 'null'
  enrol(id, owner == 'null' and 'address:' or 'principal:' .. owner, replica)
end
return fields
`);

export const RELEASE = new Script(`${SESSIONS}
local id, replica = ARGV[2], ARGV[3]
local record = recordOf(id)
if not record then return end
record.replicas[replica] = nil
requeue(id, record)
rank(COUNTS, record.caller, countOf(record.caller))
`);

/** A session whose first topic is no longer in WATCHERS would hear of no change: Redis has evicted that index. */
export const MISSING = new Script(`${SESSIONS}
local missing = {}
for i = 2, #ARGV do
  local id = ARGV[i]
  local topic = redis.call('HGET', keyOf(id), 'firstTopic')
  if topic and not redis.call('ZSCORE', WATCHERS, pair(topic, id)) or not topic and not exists(id) then
    deleteSession(id)
    missing[#missing + 1] = id
  end
end
return missing
`);

export const UPDATE = new Script(`${SESSIONS}${LOG}${ROOM}
local id, changes = ARGV[2], cjson.decode(ARGV[3])
if not exists(id) then return end
local fields = cjson.decode(redis.call('HGET', keyOf(id), 'fields'))
for name, value in pairs(changes) do fields[name] = value end
local text, record = cjson.encode(fields), recordOf(id)
local passed = record and resize(id, record, bytesOfFields(text), record.topicBytes)
if not passed then redis.call('HSET', keyOf(id), 'fields', text) end
return passed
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

export const WATCH = new Script(`${SESSIONS}${LOG}${ROOM}
local id, maxTopics = ARGV[2], tonumber(ARGV[3])
if not exists(id) then return end
local added = {}
for i = 4, #ARGV do
  if not redis.call('ZSCORE', WATCHES, pair(id, ARGV[i])) then added[#added + 1] = ARGV[i] end
end
if redis.call('ZLEXCOUNT', WATCHES, bounds(id, '')) + #added > maxTopics then return 'maxTopics' end
local record = recordOf(id)
local passed = record and resize(id, record, record.fieldBytes, record.topicBytes + bytesOfTopics(added))
if passed then return passed end
if added[1] then redis.call('HSETNX', keyOf(id), 'firstTopic', added[1]) end
for _, topic in ipairs(added) do
  redis.call('ZADD', WATCHES, 0, pair(id, topic))
  redis.call('ZADD', WATCHERS, 0, pair(topic, id))
end
expireIndexes()
`);

export const UNWATCH = new Script(`${SESSIONS}${LOG}${ROOM}
local id, topics = ARGV[2], {}
if not exists(id) then return end
for i = 3, #ARGV do topics[#topics + 1] = ARGV[i] end
local removed, firstTopic, record = unwatch(id, topics), redis.call('HGET', keyOf(id), 'firstTopic'), recordOf(id)
for _, topic in ipairs(removed) do
  if topic == firstTopic then redis.call('HDEL', keyOf(id), 'firstTopic') end
end
if record then resize(id, record, record.fieldBytes, math.max(record.topicBytes - bytesOfTopics(removed), 0)) end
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
