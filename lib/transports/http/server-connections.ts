/**
 * All that one listener has open, on its three network transports: replies, channels and listens. It is what a clock
 * ticks, and what a shutdown drains.
 *
 * Keep-alives, silent calls and ended tokens need no more precision than a quarter of a second. So a request needs no
 * timer, and a revocation no listener.
 */
import type { RpcError } from '../../jsonrpc/errors.ts';
import { InFlightSet } from '../../jsonrpc/in-flight.ts';
import { shuttingDown, unavailable } from '../../protocol/refusals.ts';
import { ChannelSession, whileBusy, type ServerDuplex } from '../server-channel.ts';
import type { Limits } from '../server-limits.ts';
import type { ServerState } from '../server-state.ts';
import type { Reply } from './server-reply.ts';

const TICK_MS = 250;

export class Connections {
  readonly replies = new InFlightSet<Reply>();
  /** The functions that end the listens that came by POST. A channel has its own. */
  readonly listens = new Set<() => void>();
  /** Called on every tick. */
  readonly timers = new Set<(now: number) => void>();
  readonly tickMs: number;
  readonly #server: ServerState;
  readonly #channels = new Set<ChannelSession>();
  #timersRanAt = 0;
  #closing = false;

  constructor(server: ServerState) {
    this.#server = server;
    this.tickMs = Math.min(TICK_MS, server.limits.keepAliveMs, server.limits.sessionIdleMs / 4);
  }

  /** Ticks every reply, or only some, on a runtime where one request may not touch another's. */
  tick(replies = this.replies.values()): void {
    const now = performance.now();
    for (const reply of replies) reply.tick(now);
    if (now - this.#timersRanAt < this.tickMs / 2) return;
    this.#timersRanAt = now;
    for (const timer of this.timers) timer(now);
  }

  requireOpen(): void {
    if (this.#closing) throw shuttingDown();
  }

  /** Channels and listens count as sessions: those that live in this process rather than in the store. */
  requireRoomForSession(): void {
    this.requireOpen();
    const { limits } = this.#server;
    if (this.#channels.size + this.listens.size >= limits.maxSessions) throw tooManySessions(limits);
  }

  /** Serves a channel until it ends. */
  async serveChannel(duplex: ServerDuplex): Promise<void> {
    const channel = new ChannelSession(this.#server, duplex);
    this.#channels.add(channel);
    await channel.run().finally(() => this.#channels.delete(channel));
  }

  /** Refuses new requests, gives those under way `shutdownMs` to finish, and then ends everything. */
  async close(): Promise<void> {
    this.#closing = true;
    for (const end of this.listens) end();
    for (const channel of this.#channels) channel.drain();
    await whileBusy(() => this.#busy(), this.#server.limits.shutdownMs);

    for (const { handling } of this.replies.values()) {
      handling?.abort('The server shut down before the request finished.');
    }
    const closed = Promise.all([...this.#channels].map((channel) => channel.close()));
    await whileBusy(() => this.replies.values().some(({ port }) => port.method === 'POST' && !port.closed), TICK_MS);
    for (const reply of this.replies.values()) reply.abort();
    await closed;
  }

  #busy(): boolean {
    const working = ({ port }: Reply): boolean => port.method === 'POST' || (!port.closed && port.unsent > 0);
    return this.replies.values().some(working) || [...this.#channels].some(({ busy }) => busy);
  }
}

export function tooManySessions({ maxSessions }: Limits): RpcError {
  return unavailable(`The server already has ${maxSessions} sessions (maxSessions).`);
}

/** Cryptographically secure, since with no token it is all that guards a session. */
export async function newSessionId(): Promise<string> {
  return (await import('uuid')).v4();
}
