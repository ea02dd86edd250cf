/**
 * Legacy sessions, at the server (2025-11-25, Transports, "Session Management").
 *
 *   POST initialize                         ->  200, Mcp-Session-Id: a random UUID
 *   POST, GET, DELETE with Mcp-Session-Id   ->  served; 404 if it is unknown, expired or another principal's
 *   the same without it                     ->  400
 *
 * A session is plain data in the store, so any replica can serve its next request. A replica holds an `ActiveSession`
 * only while it has a call or a stream of it. What concerns a call that runs elsewhere (its cancellation, the response
 * to its question, the session's end) is broadcast to all replicas, and the one that has the call acts.
 *
 * The session's streams, and `Last-Event-ID`, are in server-resume.ts.
 */
import { Dispatcher, Incoming, runHandler } from '../../jsonrpc/dispatcher.ts';
import { McpwireError } from '../../jsonrpc/errors.ts';
import { InFlightSet } from '../../jsonrpc/in-flight.ts';
import { isRequest, isResponse, type Message, type Request, type Response } from '../../jsonrpc/messages.ts';
import type { Route } from '../../jsonrpc/transport.ts';
import type { Caller, Topic } from '../../protocol/caller.ts';
import { storeFailed } from '../../protocol/refusals.ts';
import { findRevision, type Revision } from '../../protocol/revisions.ts';
import type { SessionFields, Stop } from '../../store/contract.ts';
import { newSessionId, tooManySessions, type Connections } from '../http/server-connections.ts';
import { HttpError, type Reply } from '../http/server-reply.ts';
import { deliverFrame, messagesIn, NO_ROUTE, type Batch, type Deliver } from '../server-frames.ts';
import type { ServerState } from '../server-state.ts';
import { getStreamRoute, PostStream, serveGet, type StoredState, type StreamSession } from './server-resume.ts';

const SESSION_HEADER = 'mcp-session-id';
/** The topic on which replicas broadcast. */
const NOTICES = 'notices';

/** What one replica tells the others about a session. */
type Notice = { message: Message } | { resumed: string } | { ended: true };

export class Sessions {
  readonly #server: ServerState;
  readonly #connections: Connections;
  readonly #active = new Map<string, ActiveSession>();
  /** Tells this replica's broadcasts from the others'. */
  #replicaId: string | undefined;
  #subscription: Promise<Stop> | undefined;

  constructor(server: ServerState, connections: Connections) {
    this.#server = server;
    this.#connections = connections;
    connections.timers.add((now) => this.#tick(now));
  }

  async post(reply: Reply, frame: Message | Batch): Promise<void> {
    if ('method' in frame && isRequest(frame) && frame.method === 'initialize') return this.#initialize(reply, frame);
    const session = await this.#enter(reply);
    try {
      const messages = messagesIn(frame);
      for (const message of messages) if (concernsACall(message)) await this.#broadcast(session.id, { message });

      const ids = messages.filter(isRequest).map(({ id }) => id);
      const route = new PostStream(session, reply, Array.isArray(frame) ? ids : ids[0]);
      const caller: Caller = { route, principal: reply.principal, headers: reply, session };
      const deliver: Deliver = (message) =>
        concernsACall(message) ? undefined : session.dispatcher.receive(message, caller);
      const responses = await deliverFrame(frame, deliver);
      if (ids.length === 0 && responses === undefined) reply.send(202);
      else await route.finish(responses);
    } finally {
      session.replies.delete(reply);
    }
  }

  async get(reply: Reply): Promise<void> {
    // A server that is shutting down still lets a client resume, and so receive a response.
    if (!reply.port.header('last-event-id')) this.#connections.requireOpen();
    const session = await this.#enter(reply);
    try {
      await serveGet(session, reply, (stream) => this.#broadcast(session.id, { resumed: stream }));
    } finally {
      session.replies.delete(reply);
    }
  }

  async delete(reply: Reply): Promise<void> {
    const { id } = await this.#read(reply);
    await this.#server.store.deleteSession(id).catch(storeFailed);
    await this.#broadcast(id, { ended: true });
    reply.send(204);
  }

  async revisionOf(reply: Reply): Promise<Revision | undefined> {
    return findRevision((await this.#read(reply)).fields.protocolVersion);
  }

  /** Delivers a response in place of a malformed one, if the POST names a session. */
  async forward(reply: Reply, message: Response): Promise<void> {
    if (reply.port.header(SESSION_HEADER)) await this.#broadcast((await this.#read(reply)).id, { message });
  }

  close(): void {
    this.#subscription?.then(
      (stop) => stop(),
      () => {},
    );
  }

  async #initialize(reply: Reply, request: Request): Promise<void> {
    const { store, limits, handleRequest } = this.#server;
    const { principal } = reply;
    const id = await newSessionId();
    const fields = { owner: principal?.id ?? null };
    if (!(await store.createSession(id, fields, limits).catch(storeFailed))) throw tooManySessions(limits);

    const session = this.#activate(id, {}, reply);
    const caller: Caller = { route: NO_ROUTE, principal, headers: reply, session };
    const response = await runHandler(handleRequest, request, new Incoming(caller));
    session.replies.delete(reply);
    if (response && 'result' in response) return reply.respond(response, 200, { [SESSION_HEADER]: id });
    session.receive({ ended: true });
    await store.deleteSession(id).catch(storeFailed);
    if (response) reply.respond(response);
  }

  async #read({ port, principal }: Reply): Promise<{ id: string; fields: SessionFields }> {
    const id = port.header(SESSION_HEADER);
    if (!id) throw new HttpError(400, 'The Mcp-Session-Id header is missing. Send initialize to start a session.');
    const fields = await this.#server.store.readSession(id).catch(storeFailed);
    if (fields?.owner === (principal?.id ?? null)) return { id, fields };
    throw new HttpError(404, 'Session not found. Send initialize to start a new one.');
  }

  async #enter(reply: Reply): Promise<ActiveSession> {
    await (this.#subscription ??= this.#subscribe());
    const { id, fields } = await this.#read(reply);
    return this.#activate(id, fields, reply);
  }

  #activate(id: string, fields: SessionFields, reply: Reply): ActiveSession {
    const session = this.#active.get(id) ?? new ActiveSession(this.#server, id);
    this.#active.set(id, session);
    session.replies.add(reply);
    session.state = fields;
    return session;
  }

  /** An idle session is let go here, not after each call: deleting and setting one key again and again slows a large Map. */
  #tick(now: number): void {
    for (const session of this.#active.values()) {
      if (session.idle) this.#active.delete(session.id);
      else session.tick(now);
    }
  }

  /** Tells every replica, this one first. */
  async #broadcast(session: string, notice: Notice): Promise<void> {
    if (this.#active.get(session)?.receive(notice)) return;
    const from = (this.#replicaId ??= crypto.randomUUID());
    await this.#server.store.publish(NOTICES, JSON.stringify({ from, session, notice })).catch(storeFailed);
  }

  #subscribe(): Promise<Stop> {
    const listener = (text?: string): void => {
      if (text === undefined) return this.#active.forEach((session) => session.missedNotices());
      const { from, session, notice } = JSON.parse(text) as { from: string; session: string; notice: Notice };
      if (from !== this.#replicaId) this.#active.get(session)?.receive(notice);
    };
    return this.#server.store.subscribe(NOTICES, listener).catch(() => {
      this.#subscription = undefined;
      storeFailed();
    });
  }
}

function concernsACall(message: Message): boolean {
  return isResponse(message) || (!isRequest(message) && message.method === 'notifications/cancelled');
}

/** A session while this replica has a call or a stream of it. Its data is in the store; its calls are here. */
class ActiveSession implements StreamSession {
  readonly server: ServerState;
  readonly id: string;
  readonly dispatcher: Dispatcher<Caller>;
  readonly replies = new InFlightSet<Reply>();
  readonly connections = new Map<string, Reply>();
  state: StoredState = {};
  #endListeners: Set<() => void> | undefined;
  #readAt = performance.now();

  constructor(server: ServerState, id: string) {
    this.server = server;
    this.id = id;
    this.dispatcher = new Dispatcher<Caller>({
      maxInFlight: server.limits.maxInFlight,
      onRequest: server.handleRequest,
      onNotification: server.handleNotification,
      // A counter would repeat ids that this session has had from another replica, or from this one earlier.
      nextId: () => crypto.randomUUID(),
    });
  }

  get route(): Route {
    return getStreamRoute(this);
  }

  get idle(): boolean {
    return this.replies.size === 0 && !this.#endListeners?.size;
  }

  /** Acts on a notice. Says whether it was for this replica alone, so that the others need not get it. */
  receive(notice: Notice): boolean {
    if ('ended' in notice) {
      this.#end();
    } else if ('resumed' in notice) {
      // The client has given up on the old connection, which may look alive from here for a long time yet.
      this.connections.get(notice.resumed)?.abort();
    } else {
      const { message } = notice;
      const awaited = isResponse(message) && this.dispatcher.awaits(message.id ?? '');
      void this.dispatcher.receive(message, { route: NO_ROUTE, principal: undefined, session: this });
      return awaited;
    }
    return false;
  }

  /** A response may have been among them, and the session's end too. */
  missedNotices(): void {
    this.dispatcher.failAll(
      new McpwireError('STORE_FAILED', "The server's store was out of reach, and the answer may be lost."),
    );
    this.#readAt = -Infinity;
  }

  /** Reading the session keeps it from expiring while it is in use. One that is not in use is read once it has expired. */
  tick(now: number): void {
    const { store, limits } = this.server;
    const inUse = this.replies.size > 0;
    if (now - this.#readAt < limits.sessionIdleMs * (inUse ? 1 / 8 : 2)) return;
    this.#readAt = now;
    store.readSession(this.id).then(
      (fields) => fields ?? this.#end(),
      () => {},
    );
  }

  async update(changes: StoredState): Promise<void> {
    await this.server.store.updateSession(this.id, changes);
    this.state = { ...this.state, ...changes };
  }

  watch(topics: readonly Topic[], maxTopics: number): Promise<boolean> {
    return this.server.store.watch(this.id, namesOf(topics), maxTopics);
  }

  unwatch(topics: readonly Topic[]): Promise<void> {
    return this.server.store.unwatch(this.id, namesOf(topics));
  }

  onEnd(listener: () => void): Stop {
    (this.#endListeners ??= new Set()).add(listener);
    return () => this.#endListeners?.delete(listener);
  }

  #end(): void {
    const reason = 'The session ended before the request finished.';
    for (const { handling } of this.replies.values()) handling?.abort(reason);
    this.dispatcher.close(new McpwireError('SESSION_LOST', reason));
    const listeners = this.#endListeners ?? [];
    this.#endListeners = undefined;
    for (const listener of listeners) listener();
  }
}

function namesOf(topics: readonly Topic[]): string[] {
  return topics.map(({ name }) => name);
}
