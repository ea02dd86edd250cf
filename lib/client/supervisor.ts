/**
 * Keeps the client connected. When the process, the socket or the session is lost, it makes one new connection at a
 * time, with backoff, while new requests wait for it.
 *
 *   connected  --broken-->  reconnecting  --the old session answers a ping-->  connected
 *                                         --a handshake-->                     connected
 *                                         --maxAttempts-->                     closed
 *                                         --UNAUTHORIZED-->                    reconnecting, idle until the next request
 *
 * A connection whose server was only out of reach is dormant: it is pinged before it is replaced.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { McpwireError, messageOf } from '../jsonrpc/errors.ts';
import { backoffMs, LONG_LIVED_MS } from '../protocol/backoff.ts';
import type { Candidate } from './candidates.ts';
import type { Connection } from './connection.ts';
import type { Context } from './context.ts';
import type { Era } from './era.ts';
import { Handshake } from './handshake.ts';
import { opening } from './opening.ts';
import type { ClientState } from './options.ts';

/** A process that keeps dying will not mend itself, but a network will. */
const MAX_PROCESS_ATTEMPTS = 5;
const RETIRED_POLL_MS = 100;

export class Supervisor {
  state: ClientState = 'connected';
  /** The connection in use or, in any other state, the last one. */
  era: Era;
  /** Why the client is not connected. */
  cause: McpwireError | undefined;
  /** Gives a new connection the log level and subscriptions of the last, before any request can use it. */
  readonly #restore: (era: Era) => Promise<void>;
  readonly #context: Context;
  readonly #candidate: Candidate;
  /** Every connection that is not closed: one that was replaced still finishes its requests. */
  readonly #connections = new Set<Connection>();
  #recovery: Promise<void> | undefined;
  #closing: Promise<void> | undefined;
  #connectedAt = performance.now();
  /** Attempts since a connection last proved sound. */
  #attempts = 0;

  constructor(context: Context, candidate: Candidate, era: Era, restore: (era: Era) => Promise<void>) {
    this.#context = context;
    this.#restore = restore;
    this.#candidate = candidate;
    this.era = era;
    this.#connections.add(era.connection);
    context.signals.on('broken', (connection, cause) => this.broken(connection, cause));
    if (era.connection.cause) this.broken(era.connection, era.connection.cause);
  }

  /** Waits for the next connection. */
  async connected(): Promise<Era> {
    if (this.state === 'reconnecting') await (this.#recovery ?? this.#startRecovery());
    if (this.state !== 'connected') throw this.#context.lifetime.signal.reason ?? this.cause;
    return this.era;
  }

  /** A caller's request was answered, so whatever comes next is no crash loop. */
  proven(): void {
    this.#attempts = 0;
  }

  broken(connection: Connection, cause: McpwireError): void {
    if (connection !== this.era.connection || this.state !== 'connected') return;
    if (!this.#context.settings.backoff) {
      if (connection.cause || cause.code !== 'CONNECT_FAILED')
        void this.#giveUp('The connection was lost, and reconnect is off', cause);
      return;
    }
    if (performance.now() - this.#connectedAt > LONG_LIVED_MS) this.proven();
    this.cause = cause;
    void this.#startRecovery();
    this.#enter('reconnecting');
  }

  close(reason = new McpwireError('CLOSED', 'The client was closed.')): Promise<void> {
    if (this.#closing) return this.#closing;
    this.#context.lifetime.abort(reason);
    const closings = [...this.#connections].map((connection) => connection.close(reason));
    this.#closing = Promise.all([...closings, this.#recovery]).then(() => {});
    this.#enter('closed');
    return this.#closing;
  }

  #startRecovery(): Promise<void> {
    return (this.#recovery = this.#recover().finally(() => (this.#recovery = undefined)));
  }

  async #recover(): Promise<void> {
    const { settings, lifetime, events, target } = this.#context;
    const { maxAttempts = this.#candidate.transport === 'stdio' ? MAX_PROCESS_ATTEMPTS : Infinity } = settings.backoff!;
    // Being out of reach is no proof that a session is gone.
    let dormant = this.cause!.code === 'CONNECT_FAILED' && !this.era.connection.cause;
    if (!dormant) void this.#retire(this.era);

    while (this.#attempts < maxAttempts) {
      const { code, retryAfterMs } = this.cause!;
      const delay = backoffMs(this.#attempts, retryAfterMs, settings.backoff);
      try {
        await sleep(code === 'SESSION_LOST' && this.#attempts === 0 ? 0 : delay, undefined, {
          signal: lifetime.signal,
        });
        this.#attempts++;
        if (dormant && (await this.era.survived())) return this.#resume(this.era);
        if (dormant) void this.#retire(this.era);
        dormant = false;
        this.#resume(await this.#reconnect());
        this.#context.signals.emit('gap', 'the connection was lost and made again');
        return;
      } catch (error) {
        if (lifetime.signal.aborted) return;
        this.cause = error instanceof McpwireError ? error : new McpwireError('CONNECT_FAILED', messageOf(error));
        events.warn('BACKGROUND_FAILURE', `Reconnecting to ${target} failed: ${this.cause.message}`);
        // Trying again could only ask the user again. The next request will.
        if (this.cause.code === 'UNAUTHORIZED') return;
      }
    }
    void this.#giveUp(`Gave up after ${maxAttempts} attempts in a row to reconnect (maxAttempts)`, this.cause!);
  }

  #reconnect(): Promise<Era> {
    return opening(this.#context, this.#context.lifetime.signal, async (signal) => {
      const era = await new Handshake(this.#context, this.#candidate, signal).run(this.era.revision);
      const { connection } = era;
      this.#connections.add(connection);
      try {
        signal.throwIfAborted();
        await this.#restore(era);
        if (connection.cause) throw connection.cause;
        return era;
      } catch (error) {
        await connection.close();
        this.#connections.delete(connection);
        throw error;
      }
    });
  }

  #resume(era: Era): void {
    this.#context.lifetime.signal.throwIfAborted();
    this.era = era;
    this.cause = undefined;
    this.#connectedAt = performance.now();
    this.#enter('connected');
  }

  /** Requests still under way each learn their own fate: one that is refused unprocessed can then be sent again. */
  async #retire(era: Era): Promise<void> {
    const { connection } = era;
    era.retire();
    while (connection.dispatcher.awaited > 0) await sleep(RETIRED_POLL_MS);
    await connection.close();
    this.#connections.delete(connection);
  }

  async #giveUp(what: string, cause: McpwireError): Promise<void> {
    this.cause = cause;
    await this.close(new McpwireError('CLOSED', `${what}: ${cause.message}`));
  }

  #enter(state: ClientState): void {
    this.state = state;
    const { events, target } = this.#context;
    if (this.cause) events.emit('state', state, this.#context.failure(`Lost ${target}`, this.cause));
    else events.emit('state', state);
  }
}
