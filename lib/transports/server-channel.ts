/**
 * The server's side of one channel: stdio, a WebSocket or an HTTP+SSE stream.
 *
 * For a legacy client the connection is the session. What `initialize` agreed and what the client subscribed to live
 * here, in this process, and end with it. Modern requests share the dispatcher and nothing else.
 */
import { Dispatcher } from '../jsonrpc/dispatcher.ts';
import { McpwireError } from '../jsonrpc/errors.ts';
import { isId } from '../jsonrpc/messages.ts';
import type { Route } from '../jsonrpc/transport.ts';
import type { Caller, CallerConnection, HeaderReader, Session, SessionState, Topic } from '../protocol/caller.ts';
import type { Principal } from '../protocol/principal.ts';
import { shuttingDown } from '../protocol/refusals.ts';
import { findRevision } from '../protocol/revisions.ts';
import type { Stop } from '../store/contract.ts';
import { sleep } from '../wire/timers.ts';
import { Channel, type Duplex } from './channel.ts';
import { batchRefused, deliverFrame, encodeResponses, Malformed, parseFrame } from './server-frames.ts';
import type { Deliver, Responses } from './server-frames.ts';
import type { Tally } from './server-session-bytes.ts';
import type { ServerState } from './server-state.ts';
import { Hold } from './server-usage.ts';

/** A duplex that also says who sent the frame that it is delivering. */
export interface ServerDuplex extends Duplex {
  readonly principal: Principal | undefined;
  readonly headers?: HeaderReader | undefined;
  /** Stop and start reading, where all frames come by one stream. */
  pause?(): unknown;
  resume?(): unknown;
  /** Whose limits its messages count toward. */
  readonly callerId?: string | undefined;
  /** True as soon as nothing more can be sent, which may be before `run` settles. */
  isClosed?(): boolean;
}

export class ChannelSession implements Session, CallerConnection {
  readonly dispatcher: Dispatcher<Caller>;
  state: SessionState = {};
  readonly route: Route = {
    notify: (notification) => this.#channel.notify(notification),
    call: (request, exchange) => {
      if (this.#inputClosed) throw inputClosed();
      return this.#channel.call(request, exchange);
    },
  };
  readonly #server: ServerState;
  readonly #duplex: ServerDuplex;
  readonly #channel: Channel;
  readonly #listens = new Set<() => void>();
  readonly #endListeners = new Set<() => void>();
  readonly #watched = new Map<string, Promise<Stop>>();
  readonly #tally: Tally;
  /** Resolves once every batch so far has its response. */
  #batches: Promise<unknown> | undefined;
  #inputPaused = false;
  #draining = false;
  #inputClosed = false;

  constructor(server: ServerState, duplex: ServerDuplex) {
    this.#server = server;
    this.#duplex = duplex;
    this.#tally = server.sessionBytes.open(duplex.callerId);
    this.#channel = new Channel(duplex, (text, deliver) => this.#read(text, deliver));
    this.dispatcher = new Dispatcher<Caller>({
      maxInFlight: server.limits.maxInFlight,
      onNotification: server.handleNotification,
      onRequest: (request, incoming) => {
        if (this.#draining) throw shuttingDown();
        return server.handleRequest(request, incoming);
      },
    });
  }

  /** Serves until the channel ends. Calls still under way are then aborted. */
  async run(): Promise<void> {
    try {
      await this.#channel.run((message) => {
        const { principal, headers } = this.#duplex;
        const caller = {
          route: this.route,
          principal,
          headers,
          connection: this,
          session: this,
          listens: this.#listens,
        };
        return this.dispatcher.receive(message, caller);
      });
    } finally {
      this.dispatcher.close(new McpwireError('CONNECTION_LOST', 'The client disconnected.'));
      for (const name of this.#watched.keys()) this.#stopWatching(name);
      this.#tally.release();
      for (const listener of this.#endListeners)
        new Promise((resolve) => resolve(listener())).catch(this.#server.report);
    }
  }

  get busy(): boolean {
    return this.dispatcher.handling > 0;
  }

  get callerId(): string | undefined {
    return this.#duplex.callerId;
  }

  async sent(): Promise<void> {
    await sleep(0);
    await this.#batches;
    await this.#duplex.room();
  }

  room(): Promise<void> | undefined {
    return this.#duplex.room();
  }

  pauseInput(until: Promise<void>): void {
    if (this.#inputPaused) return;
    this.#inputPaused = true;
    this.#duplex.pause?.();
    void until.then(() => {
      this.#inputPaused = false;
      this.#duplex.resume?.();
    });
  }

  /** Refuses new requests and ends the listens. Calls under way go on. */
  drain(): void {
    this.#draining = true;
    for (const end of this.#listens) end();
  }

  /** The client will send nothing more, though it may still read. */
  closeInput(): void {
    this.#inputClosed = true;
    this.dispatcher.failAll(inputClosed());
    this.drain();
  }

  close(): Promise<void> {
    return this.#channel.close();
  }

  refuse(malformed: Malformed): void {
    if (isId(malformed.substitute?.id)) this.dispatcher.fail(malformed.substitute.id, malformed.error);
    this.#respond(malformed.response(findRevision(this.state.protocolVersion)));
  }

  async update(changes: SessionState): Promise<void> {
    const state = { ...this.state, ...changes };
    this.#tally.setState(state);
    this.state = state;
  }

  async watch(topics: readonly Topic[], maxTopics: number): Promise<boolean> {
    const added = topics.filter(({ name }) => !this.#watched.has(name));
    if (this.#watched.size + added.length > maxTopics) return false;
    this.#tally.addTopics(added);
    const subscribing = added.map(({ name, notification }) => {
      const subscription = this.#server.store.subscribe(name, () => this.#send(JSON.stringify(notification)));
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
    this.#tally.removeTopics(topics.filter(({ name }) => this.#watched.has(name)));
    for (const { name } of topics) this.#stopWatching(name);
  }

  onEnd(listener: () => void): Stop {
    this.#endListeners.add(listener);
    return () => this.#endListeners.delete(listener);
  }

  #stopWatching(name: string): void {
    this.#watched.get(name)?.then(
      (stop) => stop(),
      () => {},
    );
    this.#watched.delete(name);
  }

  #read(text: string, deliver: Deliver): void {
    const hold = new Hold(this.#server.usage, this.#duplex.callerId);
    const frame = parseFrame(text, this.#server.limits, hold);
    let handled: Promise<Responses | undefined> | undefined;
    if (frame instanceof Malformed) this.refuse(frame);
    else if (Array.isArray(frame) && !findRevision(this.state.protocolVersion)?.batches) this.refuse(batchRefused());
    else handled = deliverFrame(frame, deliver);
    if (!handled) return hold.release();
    const responded = handled.then((responses) => {
      hold.release();
      if (responses) this.#respond(responses);
    });
    if (Array.isArray(frame)) this.#batches = this.#batches?.then(() => responded) ?? responded;
  }

  #respond(responses: Responses): void {
    // A peer that was cut off for reading nothing may have many more large results coming.
    if (!this.#duplex.isClosed?.()) this.#send(encodeResponses(responses, this.#server.report));
  }

  #send(text: string): void {
    void this.#duplex.send(text);
  }
}

function inputClosed(): McpwireError {
  return new McpwireError('CONNECTION_LOST', 'The client has closed its side, and can answer no question.');
}

/** Waits for work to finish, up to a bound. It polls, so that no request has to report its own end. */
export async function whileBusy(busy: () => boolean, maxMs: number): Promise<void> {
  const deadline = performance.now() + maxMs;
  // Even with no time at all, responses that are ready get written.
  do await sleep(10);
  while (busy() && performance.now() < deadline);
}
