/**
 * Tasks on Redis, under keys with a format version of their own. docs/tasks.md lays them out.
 *
 * A task's name is its owner as JSON, which no other owner's begins with, and then its id. Each task is one hash, which
 * expires by itself. Three shared keys index them, and expire with the last; each write clears them of a few that have
 * expired.
 */
import type { Owner, StoredTask, TaskLimits, TaskStore, Written } from '../task-contract.ts';
import { Script, type Argument } from './connection.ts';

const FORMAT = 'tasks:v1';

const READ = new Script(`
return redis.call('HGET', ARGV[1] .. 'task:' .. ARGV[2], 'text')
`);

const LIST = new Script(`
local owner, after, count = ARGV[2], ARGV[3], ARGV[4]
return redis.call('ZRANGEBYLEX', ARGV[1] .. 'names', '(' .. owner .. after, '(' .. owner .. '~', 'LIMIT', 0, count)
`);

const WRITE = new Script(`
local prefix, name, text = ARGV[1], ARGV[2], ARGV[3]
local version, bytes, keepMs, limits = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6]), cjson.decode(ARGV[7])
local EXPIRIES, NAMES, BYTES = prefix .. 'expiries', prefix .. 'names', prefix .. 'bytes'
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function ownerOf(task)
  return task:sub(1, -37)
end

local function bytesOf(field)
  return tonumber(redis.call('HGET', BYTES, field) or 0)
end

local function count(task, growth)
  for _, field in ipairs({ task, ownerOf(task), 'all' }) do
    if redis.call('HINCRBY', BYTES, field, string.format('%d', growth)) <= 0 then redis.call('HDEL', BYTES, field) end
  end
end

for _, expired in ipairs(redis.call('ZRANGEBYSCORE', EXPIRIES, '-inf', '(' .. now, 'LIMIT', 0, 100)) do
  count(expired, -bytesOf(expired))
  redis.call('UNLINK', prefix .. 'task:' .. expired)
  redis.call('ZREM', EXPIRIES, expired)
  redis.call('ZREM', NAMES, expired)
end

local key, owner, growth = prefix .. 'task:' .. name, ownerOf(name), bytes - bytesOf(name)
if version ~= tonumber(redis.call('HGET', key, 'version') or 0) + 1 then return 'conflict' end
if limits.maxTasks and growth > 0 then
  local new, owned = version == 1, owner ~= 'null'
  if owned and new and redis.call('ZLEXCOUNT', NAMES, '(' .. owner, '(' .. owner .. '~') >= limits.maxTasksPerPrincipal then
    return 'maxTasksPerPrincipal'
  end
  if owned and bytesOf(owner) + growth > limits.maxTaskBytesPerPrincipal then return 'maxTaskBytesPerPrincipal' end
  if new and redis.call('ZCARD', NAMES) >= limits.maxTasks then return 'maxTasks' end
  if bytesOf('all') + growth > limits.maxTotalTaskBytes then return 'maxTotalTaskBytes' end
end

redis.call('HSET', key, 'version', version, 'text', text)
redis.call('PEXPIREAT', key, now + keepMs)
redis.call('ZADD', EXPIRIES, now + keepMs, name)
redis.call('ZADD', NAMES, 0, name)
count(name, growth)
local latest = redis.call('ZRANGE', EXPIRIES, -1, -1, 'WITHSCORES')[2]
for _, index in ipairs({ EXPIRIES, NAMES, BYTES }) do redis.call('PEXPIREAT', index, latest) end
return 'written'
`);

type Run = <T>(script: Script, args: Argument[]) => Promise<T>;

export class RedisTasks implements TaskStore {
  readonly #keys: string;
  readonly #run: Run;

  constructor(keyPrefix: string, run: Run) {
    this.#keys = `${keyPrefix}:${FORMAT}:`;
    this.#run = run;
  }

  async read(owner: Owner, id: string): Promise<string | undefined> {
    return (await this.#run<string | null>(READ, [this.#keys, encode(owner) + id])) ?? undefined;
  }

  write({ owner, id, version, text, bytes, keepMs }: StoredTask, limits?: TaskLimits): Promise<Written> {
    // JSON has no Infinity.
    const finite = JSON.stringify(limits ?? {}, (_, value) => (value === Infinity ? Number.MAX_VALUE : value));
    return this.#run(WRITE, [this.#keys, encode(owner) + id, text, version, bytes, keepMs, finite]);
  }

  async list(owner: Owner, after: string, count: number): Promise<string[]> {
    const names = await this.#run<string[]>(LIST, [this.#keys, encode(owner), after, count]);
    return names.map((name) => name.slice(encode(owner).length));
  }
}

function encode(owner: Owner): string {
  return JSON.stringify(owner ?? null);
}
