/**
 * A legacy session's resumable streams (2025-11-25, Transports, "Resumability and Redelivery").
 *
 *   POST tools/call          ->  id: S/1  data:              primes the client to resume
 *                                id: S/2  data: {progress}   … and the connection breaks
 *   GET  Last-Event-ID: S/2  ->  id: S/3  data: {the response}
 *   GET                      ->  the standing stream, for change notifications
 *
 * A stream is its log in the store, and a connection only carries it. Each event is logged before it is written, so
 * the client can hold no id that another replica does not know. A broken connection cancels nothing.
 *
 * While a call runs, its replica renews a lease on the stream. Whoever finds the lease gone ends the stream with an
 * error. For that it needs the request's id, which is therefore part of the stream's name.
 */
import { randomBytes } from 'node:crypto';
import { errorResponse, McpwireError } from '../../jsonrpc/errors.ts';
import type { Id, Notification, Request, Response } from '../../jsonrpc/messages.ts';
import type { Cancel, Route } from '../../jsonrpc/transport.ts';
import { storeFailed } from '../../protocol/server-seam.ts';
import { STANDING_STREAM, type Follower, type LoggedEvent, type Stop } from '../../store/contract.ts';
import { SSE_TYPE } from '../../wire/header-values.ts';
import { formatEvent } from '../../wire/sse-writer.ts';
import { cancellation } from '../channel.ts';
import { Refusal, type Reply } from '../http/server-reply.ts';
import { encodeAnswer } from '../server-frames.ts';
import type { ActiveSession } from './server-active-session.ts';

/** A call that is silent for this long becomes a stream, so that it can be resumed. */
const SILENT_MS = 1000;
const RETRY_MS = 100;
const RENEW_MS = 2500;
const RENEWALS_PER_LEASE = 4;

/** The way back for one POST: plain JSON if the response is all there is to say, and otherwise a stream. */
export class ResumableAnswer implements Route {
  readonly #session: ActiveSession;
  readonly #reply: Reply;
  readonly #ids: Id | Id[];
  #stream: string | undefined;
  /** False once nobody could resume. Events then go only to the connection, without ids. */
  #logging = true;
  #finished = false;
  #renewal: NodeJS.Timeout | undefined;
  /** Keeps events in order while each waits for the store. */
  #queue: Promise<void> | undefined;

  constructor(session: ActiveSession, reply: Reply, ids: Id | Id[] = []) {
    this.#session = session;
    this.#reply = reply;
    this.#ids = ids;
    reply.silentMs = SILENT_MS;
    reply.whenSilent = () => this.#open();
    reply.whenAbandoned = (reason) => {
      for (const id of [ids].flat()) session.dispatcher.abort(id, new McpwireError('CLOSED', reason));
      void this.finish(failure(ids, reason));
    };
  }

  async notify(notification: Notification): Promise<void> {
    if (this.#finished) return;
    const stream = this.#open();
    await this.#enqueue(stream, JSON.stringify(notification));
    await this.#session.carriers.get(stream)?.room();
  }

  call(request: Request): Cancel {
    const stream = this.#open();
    if (!this.#logging && !this.#reply.open) throw new McpwireError('CONNECTION_LOST', 'The client has disconnected.');
    void this.#enqueue(stream, JSON.stringify(request));
    return (reason) => void this.notify(cancellation(request, reason));
  }

  /** Takes a response, those of a batch as text, or nothing if the request was cancelled. */
  finish(response: Response | string | undefined): Promise<void> | void {
    if (this.#finished) return this.#queue;
    this.#finished = true;
    const reply = this.#reply;
    const stream = this.#stream;
    if (stream === undefined) return reply.finish(response);
    return this.#enqueue(stream, encodeAnswer(response ?? ''), true).then(() => {
      clearInterval(this.#renewal);
      release(this.#session, stream, reply);
      reply.end();
    });
  }

  #open(): string {
    if (this.#stream !== undefined) return this.#stream;
    const stream = `${randomBytes(9).toString('hex')}.${Buffer.from(JSON.stringify(this.#ids)).toString('base64url')}`;
    this.#stream = stream;
    this.#logging = this.#reply.open;
    this.#session.carriers.set(stream, this.#reply);

    const everyMs = renewalMs(this.#session);
    const renew = (): void => {
      if (this.#logging) this.#session.site.store.renewLease(stream, everyMs * RENEWALS_PER_LEASE).catch(() => {});
    };
    renew();
    this.#renewal = setInterval(renew, everyMs).unref();
    void this.#enqueue(stream, '');
    return stream;
  }

  #enqueue(stream: string, data: string, last = false): Promise<void> {
    const send = async (): Promise<void> => {
      const { site, id } = this.#session;
      const position = this.#logging
        ? await site.store.append(id, stream, data, last).catch(() => undefined)
        : undefined;
      // A log with a hole must not go on. Its lease lapses, and a client that resumes it gets an error.
      if (position === undefined) this.#logging = false;
      this.#reply.write(
        position === undefined ? data && formatEvent(data) : render(this.#session, stream, { position, data }),
      );
    };
    return (this.#queue = this.#queue?.then(send) ?? send());
  }
}

/** Serves a GET: the stream of `lastEventId` from there on, or with none, the standing stream. */
export async function followStream(
  session: ActiveSession,
  reply: Reply,
  lastEventId: string | undefined,
  announce: (stream: string) => Promise<void>,
): Promise<void> {
  const [, stream = STANDING_STREAM, position] = /^([\w.-]+)\/(\d{1,15})$/.exec(lastEventId ?? '') ?? [];
  if (lastEventId && !position) throw new Refusal(400, 'Last-Event-ID is not an id that this server gave.');
  const standing = stream === STANDING_STREAM;
  if (!standing) await announce(stream);

  let replayed = false;
  const follower: Follower = {
    events(events) {
      // A new priming event in the standing stream is another GET's, and so is all that comes after it.
      const takeover = standing && replayed ? events.findIndex(({ data }) => data === '') : -1;
      const ours = takeover < 0 ? events : events.slice(0, takeover);
      if (ours.length > 0) reply.write(ours.map((event) => render(session, stream, event)).join(''));
      if (takeover >= 0) reply.end();
    },
    // 204 is how SSE says not to reconnect.
    end: () => (reply.streaming || standing ? reply.end() : reply.empty(204, { 'content-type': SSE_TYPE })),
  };
  const following = position
    ? session.site.store.follow(session.id, stream, Number(position), follower)
    : followAfresh(session, follower);
  const stop = await following.catch(storeFailed);
  if (!stop) {
    throw new Refusal(
      410,
      'The events after this Last-Event-ID are not kept (maxReplayEvents, maxReplayBytes, maxTotalReplayBytes).',
    );
  }
  replayed = true;
  if (!reply.streaming) reply.write('');

  session.carriers.set(stream, reply);
  const watchdog = standing
    ? undefined
    : setInterval(() => void failIfOrphaned(session, stream), renewalMs(session)).unref();
  await reply.closed;
  clearInterval(watchdog);
  release(session, stream, reply);
  stop();
}

/**
 * A GET with no id starts at a priming event of its own. The session's first starts earlier, at the beginning: a
 * client may subscribe, and a change may come, before that GET has arrived.
 */
async function followAfresh(session: ActiveSession, follower: Follower): Promise<Stop | undefined> {
  const { store } = session.site;
  const first = !session.state.followed;
  if (first) await session.update({ followed: true });
  const primed = await store.append(session.id, STANDING_STREAM, '');
  const fromStart = first ? await store.follow(session.id, STANDING_STREAM, 0, follower) : undefined;
  return fromStart ?? store.follow(session.id, STANDING_STREAM, (primed ?? 1) - 1, follower);
}

async function failIfOrphaned({ site: { store }, id }: ActiveSession, stream: string): Promise<void> {
  try {
    if (await store.hasLease(stream)) return;
    const ids = JSON.parse(Buffer.from(stream.slice(stream.indexOf('.') + 1), 'base64url').toString()) as Id | Id[];
    await store.append(
      id,
      stream,
      failure(ids, 'The replica that ran the request was lost. It may have had its effect.'),
      true,
    );
  } catch {
    // The store cannot be reached. The next round asks again.
  }
}

function render({ revision }: ActiveSession, stream: string, { position, data }: LoggedEvent): string {
  const id = `${stream}/${position}`;
  if (data !== '') return formatEvent(data, { id });
  // A client from before priming would try to parse an empty message, but skips an event of another name.
  return formatEvent('', { id, retry: RETRY_MS, event: revision?.primedStreams ? undefined : 'prime' });
}

function failure(ids: Id | Id[], reason: string): string {
  return JSON.stringify(Array.isArray(ids) ? ids.map((id) => errorResponse(id, reason)) : errorResponse(ids, reason));
}

function release({ carriers }: ActiveSession, stream: string, reply: Reply): void {
  if (carriers.get(stream) === reply) carriers.delete(stream);
}

function renewalMs({ site }: ActiveSession): number {
  return Math.min(RENEW_MS, site.limits.keepAliveMs);
}
