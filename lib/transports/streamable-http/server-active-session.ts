/** A legacy session while this replica has a call or a stream of it. Its data is in the store; its calls are here. */
import { randomUUID } from 'node:crypto';
import { Dispatcher } from '../../jsonrpc/dispatcher.ts';
import { McpwireError } from '../../jsonrpc/errors.ts';
import { InFlightSet } from '../../jsonrpc/in-flight.ts';
import { isResponse, type Message } from '../../jsonrpc/messages.ts';
import type { Route } from '../../jsonrpc/transport.ts';
import { findRevision, type Revision } from '../../protocol/revisions.ts';
import type { Caller, Session, SessionState, Topic } from '../../protocol/server-seam.ts';
import type { SessionFields } from '../../store/contract.ts';
import type { Reply } from '../http/server-reply.ts';
import type { Site } from '../http/server-site.ts';

/** What one replica tells the others about a session. */
export type Notice = { message: Message } | { resumed: string } | { ended: true };

/** Whether the standing stream has ever been opened. Until then nothing in it has been sent. */
type StoredState = SessionState & { readonly followed?: true };

/** The route of a message that causes no others. */
export const NO_ROUTE: Route = {
  notify: async () => {},
  call({ method }) {
    throw new McpwireError('UNSUPPORTED', `There is no stream for ${method}.`);
  },
};

export class ActiveSession implements Session {
  readonly site: Site;
  readonly id: string;
  readonly dispatcher: Dispatcher<Caller>;
  readonly replies = new InFlightSet<Reply>();
  /** By stream, the connection here that carries it. */
  readonly carriers = new Map<string, Reply>();
  state: StoredState = {};
  #readAt = performance.now();

  constructor(site: Site, id: string) {
    this.site = site;
    this.id = id;
    this.dispatcher = new Dispatcher<Caller>({
      maxInFlight: site.limits.maxInFlight,
      onRequest: site.service.answer,
      onNotification: site.service.notified,
      // A counter would repeat ids that this session has had from another replica, or from this one earlier.
      nextId: randomUUID,
    });
  }

  get revision(): Revision | undefined {
    return findRevision(this.state.protocolVersion);
  }

  enter(reply: Reply, fields: SessionFields): void {
    this.replies.add(reply);
    this.state = fields;
  }

  /** Acts on a notice. Says whether it was for this replica alone, so that the others need not hear it. */
  take(notice: Notice): boolean {
    if ('ended' in notice) {
      this.#end();
    } else if ('resumed' in notice) {
      // The client has given up on the old connection, which may look alive from here for a long time yet.
      this.carriers.get(notice.resumed)?.cut();
    } else {
      const { message } = notice;
      const awaited = isResponse(message) && this.dispatcher.awaits(message.id ?? '');
      void this.dispatcher.receive(message, { route: NO_ROUTE, principal: undefined, session: this });
      return awaited;
    }
    return false;
  }

  /** An answer may have been among them, and the session's end too. */
  missedNotices(): void {
    this.dispatcher.failAll(
      new McpwireError('STORE_FAILED', "The server's store was out of reach, and the answer may be lost."),
    );
    this.#readAt = -Infinity;
  }

  /** Keeps the session from expiring while it is active. */
  tick(now: number): void {
    if (now - this.#readAt < this.site.limits.sessionIdleMs / 8) return;
    this.#readAt = now;
    this.site.store.readSession(this.id).then(
      (fields) => fields ?? this.#end(),
      () => {},
    );
  }

  async update(changes: StoredState): Promise<void> {
    await this.site.store.updateSession(this.id, changes);
    this.state = { ...this.state, ...changes };
  }

  watch(topics: readonly Topic[], maxTopics: number): Promise<boolean> {
    return this.site.store.watch(this.id, namesOf(topics), maxTopics);
  }

  unwatch(topics: readonly Topic[]): Promise<void> {
    return this.site.store.unwatch(this.id, namesOf(topics));
  }

  #end(): void {
    const reason = 'The session ended before the request finished.';
    for (const reply of this.replies.values()) reply.whenAbandoned?.(reason);
    this.dispatcher.close(new McpwireError('SESSION_LOST', reason));
  }
}

function namesOf(topics: readonly Topic[]): string[] {
  return topics.map(({ name }) => name);
}
