/**
 * The event log and the sending end of the bus, as Lua that runs inside Redis, after that of lua-sessions.ts.
 *
 * A session's kept events are fields of its hash, found by stream and position, so a replay reads only what was
 * missed. A queue in the same hash has them in order of age, and OLDEST ranks the sessions by the head of that queue:
 * the oldest event, of one session or of all, is found without a search.
 */
export const LOG = `
-- About what an event costs beyond its text. Without it, empty events would be free.
local ENTRY_BYTES = 100
local MAX_INLINE_BYTES = 256 * 1024
local PARCEL_MS = 30000

local function load(id, field)
  local text = redis.call('HGET', keyOf(id), field)
  return text and cjson.decode(text)
end

local function save(id, field, value)
  redis.call('HSET', keyOf(id), field, cjson.encode(value))
end

local function eventField(name, position)
  return 'event:' .. position .. ':' .. name
end

-- Redis disconnects a subscriber that is sent too much at once, so a large message is put in a key (a parcel)
-- and only the key's name is published.
local function send(channel, text)
  if #text <= MAX_INLINE_BYTES then return redis.call('PUBLISH', channel, '=' .. text) > 0 end
  local parcel = prefix .. 'parcel:' .. now() .. '-'
  local serial = 1
  while redis.call('EXISTS', parcel .. serial) == 1 do serial = serial + 1 end
  parcel = parcel .. serial
  redis.call('HSET', parcel, 'text', text)
  local readers = redis.call('PUBLISH', channel, '@' .. parcel)
  redis.call('HSET', parcel, 'readers', readers)
  redis.call('PEXPIRE', parcel, readers > 0 and PARCEL_MS or 0)
  return readers > 0
end

local function endFollower(stream)
  if stream.follower then send(stream.follower, 'end') end
  stream.follower = nil
end

local function saveStream(id, name, stream)
  if stream.finished and stream.kept == 0 then
    redis.call('HDEL', keyOf(id), 'stream:' .. name)
  else
    save(id, 'stream:' .. name, stream)
  end
end

-- Returns the new byte counts of this session and of all sessions.
local function addBytes(id, bytes)
  return redis.call('HINCRBY', USAGE, 'session:' .. id, bytes), redis.call('HINCRBY', USAGE, 'bytes', bytes)
end

local function dropOldest(id)
  local place = redis.call('HINCRBY', keyOf(id), 'dropped', 1)
  local entry = load(id, 'queue:' .. place)
  redis.call('HDEL', keyOf(id), 'queue:' .. place, eventField(entry.stream, entry.position))
  local stream = load(id, 'stream:' .. entry.stream)
  stream.kept = stream.kept - 1
  stream.lost = math.max(stream.lost, entry.position)
  saveStream(id, entry.stream, stream)

  local head = load(id, 'queue:' .. (place + 1))
  if head then redis.call('ZADD', OLDEST, head.serial, id) else redis.call('ZREM', OLDEST, id) end
  return addBytes(id, -entry.bytes)
end

local function noteLogOf(id)
  local record = recordOf(id)
  if record then noteLog(id, record) end
  return record
end

-- The session with the oldest event of the caller that has the most. Sessions that have no caller go by age alone.
local function nextToTrim()
  local oldest = redis.call('ZRANGE', OLDEST, 0, 0)[1]
  if not oldest or not recordOf(oldest) then return oldest end
  while true do
    local caller = redis.call('ZRANGE', LOGS, -1, -1)[1]
    if not caller then return oldest end
    local id = redis.call('ZRANGE', OLDEST_OF .. caller, 0, 0)[1]
    if id and redis.call('ZSCORE', OLDEST, id) then return id end
    -- The caller's indexes are out of date.
    if id then
      noteLogOf(id)
      redis.call('ZREM', OLDEST_OF .. caller, id)
    else
      rank(LOGS, caller, 0)
    end
  end
end

local function trimAll(maxBytes)
  sweep()
  while tonumber(redis.call('HGET', USAGE, 'bytes')) > maxBytes do
    local id = nextToTrim()
    -- The index is empty here only if Redis has evicted it.
    if not id then return end
    if exists(id) then dropOldest(id) else deleteSession(id) end
    noteLogOf(id)
  end
end

local function keep(id, limits, entry, data)
  entry.serial = redis.call('HINCRBY', USAGE, 'events', 1)
  local place = redis.call('HINCRBY', keyOf(id), 'queued', 1)
  redis.call('HSET', keyOf(id), eventField(entry.stream, entry.position), data, 'queue:' .. place, cjson.encode(entry))
  local bytes, totalBytes = addBytes(id, entry.bytes)
  if redis.call('ZADD', OLDEST, 'NX', entry.serial, id) == 1 then expireIndexes() end

  local count = place - redis.call('HGET', keyOf(id), 'dropped')
  while count > limits.maxReplayEvents or bytes > limits.maxReplayBytes do
    bytes, totalBytes = dropOldest(id)
    count = count - 1
  end
  noteLogOf(id)
  if totalBytes > limits.maxTotalReplayBytes then trimAll(limits.maxTotalReplayBytes) end
end

local function append(id, name, data, last)
  local limits = load(id, 'limits')
  local stream = load(id, 'stream:' .. name) or { length = 0, lost = 0, kept = 0 }
  if not limits or stream.finished then return false end
  local position = stream.length + 1
  local bytes = #data + #name + ENTRY_BYTES
  local fits = bytes <= math.min(limits.maxReplayBytes, limits.maxTotalReplayBytes)
  stream.length, stream.finished = position, last
  if fits then stream.kept = stream.kept + 1 else stream.lost = position end
  -- Write before sending: a Redis that is full or read-only refuses a script's first write, and the event is then not
  -- sent.
  save(id, 'stream:' .. name, stream)

  if stream.follower and not send(stream.follower, position .. ' ' .. data) then stream.follower = nil end
  if last then endFollower(stream) end
  saveStream(id, name, stream)
  if fits then keep(id, limits, { stream = name, position = position, bytes = bytes }, data) end
  return position
end
`;
