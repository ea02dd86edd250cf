/**
 * The memory store's event log.
 *
 * Each kept event is in two queues: its session's and that of all sessions. Both are in order of age, so the oldest
 * event of all is also the oldest of its session, and dropping it takes constant time.
 */
import { encodeUtf8 } from '../wire/bytes.ts';
import type { Follower, LoggedEvent, Stop, StoreLimits } from './contract.ts';

interface Stream {
  readonly name: string;
  /** The position of its newest event. */
  length: number;
  /** The position of the newest event that was dropped. A client cannot resume from an earlier position. */
  lastDropped: number;
  /** How many of its events are in the log. */
  kept: number;
  finished: boolean;
  follower?: Follower;
}

interface Entry extends LoggedEvent {
  readonly log: SessionLog;
  readonly stream: Stream;
  readonly bytes: number;
  nextInSession?: Entry;
  older?: Entry;
  newer?: Entry;
}

/** About what an entry costs beyond its text. Without it, empty events would be free. */
const ENTRY_BYTES = 100;

/** The kept events of every session, oldest first. */
export class AllEvents {
  oldest?: Entry;
  bytes = 0;
  #newest?: Entry;

  add(entry: Entry): void {
    entry.older = this.#newest;
    if (this.#newest) this.#newest.newer = entry;
    else this.oldest = entry;
    this.#newest = entry;
    this.bytes += entry.bytes;
  }

  remove({ older, newer, bytes }: Entry): void {
    if (older) older.newer = newer;
    else this.oldest = newer;
    if (newer) newer.older = older;
    else this.#newest = older;
    this.bytes -= bytes;
  }
}

export class SessionLog {
  readonly #all: AllEvents;
  readonly #limits: StoreLimits;
  readonly #streams = new Map<string, Stream>();
  #oldest?: Entry;
  #newest?: Entry;
  #count = 0;
  #bytes = 0;

  constructor(all: AllEvents, limits: StoreLimits) {
    this.#all = all;
    this.#limits = limits;
  }

  append(name: string, data: string, last: boolean): number | undefined {
    const stream = this.#streams.get(name) ?? { name, length: 0, lastDropped: 0, kept: 0, finished: false };
    if (stream.finished) return undefined;
    this.#streams.set(name, stream);
    const position = ++stream.length;
    stream.finished = last;
    this.#keep({ log: this, stream, position, data, bytes: encodeUtf8(data).length + name.length + ENTRY_BYTES });

    stream.follower?.events([{ position, data }]);
    if (last) endFollower(stream);
    this.#deleteIfDone(stream);
    return position;
  }

  follow(name: string, after: number, follower: Follower): Stop | undefined {
    const stream = this.#streams.get(name);
    if (!stream || after < stream.lastDropped || after > stream.length) return undefined;
    endFollower(stream);

    const missed: LoggedEvent[] = [];
    for (let entry = this.#oldest; entry; entry = entry.nextInSession) {
      if (entry.stream === stream && entry.position > after)
        missed.push({ position: entry.position, data: entry.data });
    }
    stream.follower = follower;
    follower.events(missed);
    if (stream.finished) endFollower(stream);
    return () => {
      if (stream.follower === follower) stream.follower = undefined;
    };
  }

  discard(): void {
    for (const stream of this.#streams.values()) endFollower(stream);
    while (this.#oldest) this.#dropOldest();
  }

  #keep(entry: Entry): void {
    const { maxReplayEvents, maxReplayBytes, maxTotalReplayBytes } = this.#limits;
    if (entry.bytes > Math.min(maxReplayBytes, maxTotalReplayBytes)) {
      entry.stream.lastDropped = entry.position;
      return;
    }
    if (this.#newest) this.#newest.nextInSession = entry;
    else this.#oldest = entry;
    this.#newest = entry;
    this.#count++;
    this.#bytes += entry.bytes;
    entry.stream.kept++;
    this.#all.add(entry);

    while (this.#count > maxReplayEvents || this.#bytes > maxReplayBytes) this.#dropOldest();
    while (this.#all.oldest && this.#all.bytes > maxTotalReplayBytes) this.#all.oldest.log.#dropOldest();
  }

  #dropOldest(): void {
    const entry = this.#oldest;
    if (!entry) return;
    this.#oldest = entry.nextInSession;
    if (!this.#oldest) this.#newest = undefined;
    this.#count--;
    this.#bytes -= entry.bytes;
    this.#all.remove(entry);

    const { stream } = entry;
    stream.kept--;
    stream.lastDropped = Math.max(stream.lastDropped, entry.position);
    this.#deleteIfDone(stream);
  }

  #deleteIfDone(stream: Stream): void {
    if (stream.finished && stream.kept === 0) this.#streams.delete(stream.name);
  }
}

function endFollower(stream: Stream): void {
  const { follower } = stream;
  stream.follower = undefined;
  follower?.end();
}
