/**
 * All that one listener has open, on its three network transports: replies, channels and listens. A shutdown waits for
 * these, and then ends them.
 *
 * One interval calls `tick` for all of them, which sends keep-alives and notices silent calls and ended tokens. None of
 * that needs to be precise, so a request has no timer of its own.
 */
import type { RpcError } from '../../jsonrpc/errors.ts';
import { InFlightSet } from '../../jsonrpc/in-flight.ts';
import { shuttingDown, unavailable } from '../../protocol/refusals.ts';
import { ChannelSession, whileBusy, type ServerDuplex } from '../server-channel.ts';
import type { Limits } from '../server-limits.ts';
import type { ServerState } from '../server-state.ts';
import type { Reply } from './server-reply.ts';

const TICK_MS = 250;

/** A channel or a listen: a session that lives in this process rather than in the store. */
export interface Stream {
  /** Whether closing it would lose a call. */
  readonly busy: boolean;
  /** The server is shutting down. */
  drain(): void;
  close(): unknown;
}

export class Connections {
  readonly replies = new InFlightSet<Reply>();
  /** Called on every tick. */
  readonly timers = new Set<(now: number) => void>();
  readonly tickMs: number;
  /** For `Mcp-Session-Id` and for HTTP+SSE. It cannot be guessed, since with no token it is all that guards a session. */
  newSessionId = async (): Promise<string> => crypto.randomUUID();
  readonly #server: ServerState;
  /** By the request that opened each. */
  readonly #streams = new Map<Reply, Stream>();
  /** By principal, the requests that opened its streams, oldest first. */
  readonly #streamsOf = new Map<string, Set<Reply>>();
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

  get closing(): boolean {
    return this.#closing;
  }

  requireOpen(): void {
    if (this.#closing) throw shuttingDown();
  }

  /** Throws if there is no room. A principal that has all the streams it may have loses its oldest idle one. */
  makeRoomForStream({ principal }: Reply): void {
    this.requireOpen();
    const { limits } = this.#server;
    const own = principal && this.#streamsOf.get(principal.id);
    if (own && own.size >= limits.maxSessionsPerPrincipal) this.#closeOldestIdle(own);
    if (this.#streams.size >= limits.maxSessions) throw tooManySessions(limits);
  }

  addStream(openedBy: Reply, stream: Stream): void {
    this.#streams.set(openedBy, stream);
    const id = openedBy.principal?.id;
    if (id !== undefined) this.#streamsOf.set(id, (this.#streamsOf.get(id) ?? new Set<Reply>()).add(openedBy));
  }

  deleteStream(openedBy: Reply): void {
    const id = openedBy.principal?.id;
    if (!this.#streams.delete(openedBy) || id === undefined) return;
    const own = this.#streamsOf.get(id);
    if (own?.delete(openedBy) && own.size === 0) this.#streamsOf.delete(id);
  }

  /** Serves a channel until it ends. */
  async serveChannel(openedBy: Reply, duplex: ServerDuplex): Promise<void> {
    const channel = new ChannelSession(this.#server, duplex);
    this.addStream(openedBy, channel);
    await channel.run().finally(() => this.deleteStream(openedBy));
  }

  /** Refuses new requests, gives those under way `shutdownMs` to finish, and then ends everything. */
  async close(): Promise<void> {
    this.#closing = true;
    for (const listener of this.#server.onDrain) listener();
    for (const stream of this.#streams.values()) stream.drain();
    await whileBusy(() => this.#busy(), this.#server.limits.shutdownMs);

    for (const { handling } of this.replies.values()) {
      handling?.abort('The server shut down before the request finished.');
    }
    const closed = Promise.all([...this.#streams.values()].map(async (stream) => stream.close()));
    await whileBusy(() => this.replies.values().some(({ port }) => port.method === 'POST' && !port.closed), TICK_MS);
    for (const reply of this.replies.values()) reply.abort();
    await closed;
  }

  #closeOldestIdle(own: Set<Reply>): void {
    for (const openedBy of own) {
      const stream = this.#streams.get(openedBy);
      if (stream?.busy) continue;
      this.deleteStream(openedBy);
      return void stream?.close();
    }
    throw unavailable(`This caller already has ${own.size} streams in use (maxSessionsPerPrincipal).`);
  }

  #busy(): boolean {
    const working = ({ port }: Reply): boolean => port.method === 'POST' || (!port.closed && port.unsent > 0);
    return this.replies.values().some(working) || [...this.#streams.values()].some(({ busy }) => busy);
  }
}

export function tooManySessions({ maxSessions }: Limits): RpcError {
  return unavailable(`The server already has ${maxSessions} sessions (maxSessions).`);
}
