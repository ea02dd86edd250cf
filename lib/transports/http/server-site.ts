/**
 * What the three network ends of one server share: the guards, what is open, and the clock.
 *
 * One clock serves every reply and socket. Keep-alives, silent calls and lapsed tokens need no more precision than a
 * quarter of a second, and so a request needs no timer, and a revocation no listener.
 */
import { InFlightSet } from '../../jsonrpc/in-flight.ts';
import { isRequest, type Message } from '../../jsonrpc/messages.ts';
import { SHUTTING_DOWN, unavailable, type Service } from '../../protocol/server-seam.ts';
import type { Limits } from '../../protocol/server-limits.ts';
import type { Store } from '../../store/contract.ts';
import { ChannelSession, whileBusy, type Host, type ServerDuplex } from '../server-channel.ts';
import type { BearerGuard, Place } from './server-bearer.ts';
import type { Reply } from './server-reply.ts';

const TICK_MS = 250;

/** One request that has passed the guards. */
export interface Visit {
  readonly reply: Reply;
  readonly place: Place;
  /** The body, if a framework has already read it. */
  readonly parsedBody: unknown;
}

export class Site implements Host {
  readonly service: Service;
  readonly store: Store;
  readonly limits: Limits;
  readonly replies = new InFlightSet<Reply>();
  /** Called on every tick. */
  readonly chores = new Set<(now: number) => void>();
  /** Those that came by POST. A channel has its own. */
  readonly listens = new Set<() => void>();
  readonly #channels = new Set<ChannelSession>();
  readonly #bearer: BearerGuard | undefined;
  readonly #clock: NodeJS.Timeout;
  #closing = false;

  constructor({ service, store, limits }: Host, bearer: BearerGuard | undefined) {
    this.service = service;
    this.store = store;
    this.limits = limits;
    this.#bearer = bearer;
    const tickMs = Math.min(TICK_MS, limits.keepAliveMs, limits.sessionIdleMs / 4);
    this.#clock = setInterval(() => this.#tick(), tickMs).unref();
  }

  /** Lets posted messages in. A closing server still takes answers and cancellations, which help calls to finish. */
  admit({ reply, place }: Visit, messages: readonly Message[]): void {
    for (const message of messages) {
      if (!isRequest(message)) continue;
      this.requireOpen();
      this.#bearer?.requireScopes(reply, place, this.service.scopesFor(message));
    }
  }

  requireOpen(): void {
    if (this.#closing) throw unavailable(SHUTTING_DOWN);
  }

  /** Channels and listens are the sessions that live in this process rather than in the store. */
  requireVacancy(): void {
    this.requireOpen();
    if (this.#channels.size + this.listens.size >= this.limits.maxSessions) throw tooManySessions(this.limits);
  }

  /** Serves a channel until it ends. */
  async serve(duplex: ServerDuplex): Promise<void> {
    const channel = new ChannelSession(this, duplex);
    this.#channels.add(channel);
    await channel.run().finally(() => this.#channels.delete(channel));
  }

  async close(): Promise<void> {
    this.#closing = true;
    for (const end of this.listens) end();
    for (const channel of this.#channels) channel.drain();
    await whileBusy(() => this.#busy(), this.limits.shutdownMs);

    for (const reply of this.replies.values())
      reply.whenAbandoned?.('The server shut down before the request finished.');
    const closed = Promise.all([...this.#channels].map((channel) => channel.close()));
    await whileBusy(() => this.replies.values().some((reply) => isPost(reply) && !reply.gone), TICK_MS);
    for (const reply of this.replies.values()) reply.cut();
    await closed;
    clearInterval(this.#clock);
  }

  #busy(): boolean {
    const working = (reply: Reply): boolean => isPost(reply) || (!reply.gone && reply.response.writableLength > 0);
    return this.replies.values().some(working) || [...this.#channels].some(({ busy }) => busy);
  }

  #tick(): void {
    const now = performance.now();
    for (const reply of this.replies.values()) reply.tick(now);
    for (const chore of this.chores) chore(now);
  }
}

function isPost({ request }: Reply): boolean {
  return request.method === 'POST';
}

export function tooManySessions({ maxSessions }: Limits): Error {
  return unavailable(`The server already has ${maxSessions} sessions (maxSessions).`);
}

let uuid: Promise<typeof import('uuid')> | undefined;

/** Unguessable, since with no token it is all that guards a session. uuid is slow to load, and loads on first use. */
export async function newSessionId(): Promise<string> {
  return (await (uuid ??= import('uuid'))).v4();
}
