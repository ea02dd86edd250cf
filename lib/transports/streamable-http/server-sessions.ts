/**
 * Legacy sessions (2025-11-25, Transports, "Session Management").
 *
 *   POST initialize              ->  200, Mcp-Session-Id: …
 *   POST, GET, DELETE with it    ->  served; 404 if it is unknown, expired or another principal's; 400 without it
 *
 * A session is plain data in the store, so any replica can serve its next request. A replica holds something for a
 * session only while it has a call or a stream of it. What concerns a call that runs elsewhere (its cancellation, the
 * answer to its question, the session's end) is told to all replicas, and the one that has the call acts.
 */
import { randomUUID } from 'node:crypto';
import { answer, Incoming } from '../../jsonrpc/dispatcher.ts';
import { isRequest, isResponse, type Message, type Request, type Response } from '../../jsonrpc/messages.ts';
import { findRevision, type Revision } from '../../protocol/revisions.ts';
import { storeFailed, type Caller } from '../../protocol/server-seam.ts';
import type { SessionFields, Stop } from '../../store/contract.ts';
import { answerFrame, messagesIn, type Batch, type Deliver } from '../server-frames.ts';
import { Refusal, type Reply } from '../http/server-reply.ts';
import { newSessionId, tooManySessions, type Site } from '../http/server-site.ts';
import { ActiveSession, NO_ROUTE, type Notice } from './server-active-session.ts';
import { followStream, ResumableAnswer } from './server-streams.ts';

const NOTICES = 'notices';

export class Sessions {
  readonly #site: Site;
  readonly #replica = randomUUID();
  readonly #active = new Map<string, ActiveSession>();
  #hearing: Promise<Stop> | undefined;

  constructor(site: Site) {
    this.#site = site;
    site.chores.add((now) => this.#tick(now));
  }

  async post(reply: Reply, frame: Message | Batch): Promise<void> {
    if ('method' in frame && isRequest(frame) && frame.method === 'initialize') return this.#initialize(reply, frame);
    const session = await this.#enter(reply);
    try {
      const messages = messagesIn(frame);
      for (const message of messages) if (concernsACall(message)) await this.#tell(session.id, { message });

      const ids = messages.filter(isRequest).map(({ id }) => id);
      const route = new ResumableAnswer(session, reply, Array.isArray(frame) ? ids : ids[0]);
      const caller: Caller = { route, principal: reply.principal, session };
      const deliver = (message: Message): ReturnType<Deliver> =>
        concernsACall(message) ? undefined : session.dispatcher.receive(message, caller);
      const response = await answerFrame(frame, deliver);
      if (ids.length === 0 && response === undefined) reply.empty(202);
      else await route.finish(response);
    } finally {
      session.replies.delete(reply);
    }
  }

  async get(reply: Reply): Promise<void> {
    const lastEventId = reply.header('last-event-id');
    if (!lastEventId) this.#site.requireOpen();
    const session = await this.#enter(reply);
    try {
      await followStream(session, reply, lastEventId, (stream) => this.#tell(session.id, { resumed: stream }));
    } finally {
      session.replies.delete(reply);
    }
  }

  async delete(reply: Reply): Promise<void> {
    const { id } = await this.#read(reply);
    await this.#site.store.deleteSession(id).catch(storeFailed);
    await this.#tell(id, { ended: true });
    reply.empty(204);
  }

  async revisionOf(reply: Reply): Promise<Revision | undefined> {
    return findRevision((await this.#read(reply)).fields.protocolVersion);
  }

  /** Passes on a response that was not itself posted. */
  async forward(reply: Reply, message: Response): Promise<void> {
    await this.#tell((await this.#read(reply)).id, { message });
  }

  close(): void {
    this.#hearing?.then(
      (stop) => stop(),
      () => {},
    );
  }

  async #initialize(reply: Reply, request: Request): Promise<void> {
    const { store, limits, service } = this.#site;
    const { principal } = reply;
    const id = await newSessionId();
    const created = await store.createSession(id, { owner: principal?.id ?? null }, limits).catch(storeFailed);
    if (!created) throw tooManySessions(limits);

    const session = new ActiveSession(this.#site, id);
    const caller: Caller = { route: NO_ROUTE, principal, session };
    const response = await answer(service.answer, request, new Incoming(caller));
    if (response && 'result' in response) return reply.respond(response, 200, { 'mcp-session-id': id });
    await store.deleteSession(id).catch(storeFailed);
    if (response) reply.respond(response);
  }

  async #read(reply: Reply): Promise<{ id: string; fields: SessionFields }> {
    const id = reply.header('mcp-session-id');
    if (!id) throw new Refusal(400, 'The Mcp-Session-Id header is missing. Send initialize to start a session.');
    const fields = await this.#site.store.readSession(id).catch(storeFailed);
    if (fields?.owner === (reply.principal?.id ?? null)) return { id, fields };
    throw new Refusal(404, 'Session not found. Send initialize to start a new one.');
  }

  async #enter(reply: Reply): Promise<ActiveSession> {
    await (this.#hearing ??= this.#hear());
    const { id, fields } = await this.#read(reply);
    const session = this.#active.get(id) ?? new ActiveSession(this.#site, id);
    this.#active.set(id, session);
    session.enter(reply, fields);
    return session;
  }

  /** An idle session is let go here, not after each call: deleting and setting one key again and again slows a large Map. */
  #tick(now: number): void {
    for (const session of this.#active.values()) {
      if (session.replies.size === 0) this.#active.delete(session.id);
      else session.tick(now);
    }
  }

  /** Tells every replica, this one first. */
  async #tell(session: string, notice: Notice): Promise<void> {
    if (this.#active.get(session)?.take(notice)) return;
    await this.#site.store
      .publish(NOTICES, JSON.stringify({ from: this.#replica, session, notice }))
      .catch(storeFailed);
  }

  #hear(): Promise<Stop> {
    const listener = (text?: string): void => {
      if (text === undefined) return this.#active.forEach((session) => session.missedNotices());
      const { from, session, notice } = JSON.parse(text) as { from: string; session: string; notice: Notice };
      if (from !== this.#replica) this.#active.get(session)?.take(notice);
    };
    return this.#site.store.subscribe(NOTICES, listener).catch(() => {
      this.#hearing = undefined;
      storeFailed();
    });
  }
}

function concernsACall(message: Message): boolean {
  return isResponse(message) || (!isRequest(message) && message.method === 'notifications/cancelled');
}
