/**
 * The server's side of one channel: stdio, a WebSocket or an HTTP+SSE stream.
 *
 * For a legacy client the connection is the session. What `initialize` agreed and what the client subscribed to live
 * here, in this process, and end with it. Modern requests share the dispatcher and nothing else.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import { Dispatcher } from '../jsonrpc/dispatcher.ts';
import { encodeResponse, McpwireError } from '../jsonrpc/errors.ts';
import { isId } from '../jsonrpc/messages.ts';
import type { Route } from '../jsonrpc/transport.ts';
import type { Principal } from '../protocol/principal.ts';
import { findRevision } from '../protocol/revisions.ts';
import { SHUTTING_DOWN, unavailable } from '../protocol/server-seam.ts';
import type { Limits } from '../protocol/server-limits.ts';
import type { Caller, Service, Session, SessionState, Topic } from '../protocol/server-seam.ts';
import type { Stop, Store } from '../store/contract.ts';
import { Channel, type Duplex } from './channel.ts';
import { answerFrame, encodeAnswer, Malformed, parseFrame, unwantedBatch } from './server-frames.ts';
import type { Deliver, Frame } from './server-frames.ts';

/** What every server end is given. */
export interface Host {
  readonly service: Service;
  readonly store: Store;
  readonly limits: Limits;
}

export interface ServerDuplex extends Duplex {
  /** Who sent the frame that is being delivered. */
  readonly principal: Principal | undefined;
}

export class ChannelSession implements Session {
  readonly dispatcher: Dispatcher<Caller>;
  state: SessionState = {};
  readonly #host: Host;
  readonly #duplex: ServerDuplex;
  readonly #channel: Channel;
  readonly #listens = new Set<() => void>();
  readonly #watched = new Map<string, Promise<Stop>>();
  #draining = false;
  /** Set once nothing more can be read, so that no question is asked in vain. */
  #deaf: Error | undefined;

  constructor(host: Host, duplex: ServerDuplex) {
    this.#host = host;
    this.#duplex = duplex;
    this.#channel = new Channel(duplex, (text, deliver) => this.#read(parseFrame(text, host.limits), deliver));
    this.dispatcher = new Dispatcher<Caller>({
      maxInFlight: host.limits.maxInFlight,
      onNotification: host.service.notified,
      onRequest: (request, incoming) => {
        if (this.#draining) throw unavailable(SHUTTING_DOWN);
        return host.service.answer(request, incoming);
      },
    });
  }

  /** Serves until the channel ends. Calls still under way are then aborted. */
  async run(): Promise<void> {
    const route: Route = {
      notify: (notification) => this.#channel.notify(notification),
      call: (request, exchange) => {
        if (this.#deaf) throw this.#deaf;
        return this.#channel.call(request, exchange);
      },
    };
    try {
      await this.#channel.run((message) =>
        this.dispatcher.receive(message, {
          route,
          principal: this.#duplex.principal,
          session: this,
          listens: this.#listens,
        }),
      );
    } finally {
      this.dispatcher.close(new McpwireError('CONNECTION_LOST', 'The client disconnected.'));
      for (const name of this.#watched.keys()) this.#stopWatching(name);
    }
  }

  get busy(): boolean {
    return this.dispatcher.answering > 0;
  }

  /** Refuses new requests and ends the listens. Calls under way go on. */
  drain(): void {
    this.#draining = true;
    for (const end of this.#listens) end();
  }

  /** The client will send nothing more, though it may still read. */
  inputEnded(): void {
    this.#deaf = new McpwireError('CONNECTION_LOST', 'The client has closed its side, and can answer no question.');
    this.dispatcher.failAll(this.#deaf);
    this.drain();
  }

  close(): Promise<void> {
    return this.#channel.close();
  }

  refuse(malformed: Malformed): void {
    if (isId(malformed.substitute?.id)) this.dispatcher.fail(malformed.substitute.id, malformed.error);
    this.#send(encodeResponse(malformed.response(findRevision(this.state.protocolVersion))));
  }

  async update(changes: SessionState): Promise<void> {
    this.state = { ...this.state, ...changes };
  }

  async watch(topics: readonly Topic[], maxTopics: number): Promise<boolean> {
    const added = topics.filter(({ name }) => !this.#watched.has(name));
    if (this.#watched.size + added.length > maxTopics) return false;
    const subscribing = added.map(({ name, notification }) => {
      const subscription = this.#host.store.subscribe(name, () => this.#send(JSON.stringify(notification)));
      this.#watched.set(name, subscription);
      return subscription;
    });
    await Promise.all(subscribing).catch(async (error: unknown) => {
      await this.unwatch(added);
      throw error;
    });
    return true;
  }

  async unwatch(topics: readonly Topic[]): Promise<void> {
    for (const { name } of topics) this.#stopWatching(name);
  }

  #stopWatching(name: string): void {
    this.#watched.get(name)?.then(
      (stop) => stop(),
      () => {},
    );
    this.#watched.delete(name);
  }

  #read(frame: Frame, deliver: Deliver): void {
    if (frame instanceof Malformed) this.refuse(frame);
    else if (Array.isArray(frame) && !findRevision(this.state.protocolVersion)?.batches) this.refuse(unwantedBatch());
    else void answerFrame(frame, deliver)?.then((answer) => answer && this.#send(encodeAnswer(answer)));
  }

  #send(text: string): void {
    void this.#duplex.send(text);
  }
}

/** Waits for work to finish, up to a bound. Looking now and then, at shutdown, spares every request the bookkeeping. */
export async function whileBusy(busy: () => boolean, maxMs: number): Promise<void> {
  const deadline = performance.now() + maxMs;
  // Even with no time at all, answers that are ready get their turn.
  do await sleep(10);
  while (busy() && performance.now() < deadline);
}
