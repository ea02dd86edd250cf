/**
 * One transport and its dispatcher, from start to end. It is never reopened: the supervisor makes a new one.
 * To its transport it is the `Link`.
 */
import { Dispatcher, type Call } from '../jsonrpc/dispatcher.ts';
import { McpwireError, messageOf, restate } from '../jsonrpc/errors.ts';
import { isId, type Id, type JsonObject, type Notification, type Response } from '../jsonrpc/messages.ts';
import type { Transport } from '../jsonrpc/transport.ts';
import type { Revision } from '../protocol/revisions.ts';
import type { Progress } from '../protocol/types.ts';
import type { Link } from '../transports/client-link.ts';
import type { WireEvent } from '../wire/events.ts';
import { excerpt } from '../wire/text.ts';
import { Alarm } from './clock.ts';
import type { Context } from './context.ts';
import { ourId } from './leniency.ts';

/** A server's questions that may be open at once. */
const MAX_IN_FLIGHT = 1024;
const LAST_WORDS = 12;
/** A program that prints this many lines and no message is not going to speak MCP. */
const MAX_SKIPPED_AT_START = 100_000;
const MAX_QUOTED = 16 * 1024;

export class Connection implements Link {
  #onEnd!: () => void;
  readonly maxMessageBytes: number;
  readonly observe: ((event: WireEvent) => void) | undefined;
  readonly dispatcher: Dispatcher;
  revision: Revision | undefined;
  sessionless = false;
  /** Lets the era take the notifications that are about the connection itself. */
  intercept: ((notification: Notification) => boolean) | undefined;
  /** Why it ended, once it has. */
  cause: McpwireError | undefined;
  /** The same, without the server's last output. */
  briefCause = '';
  readonly ended = new Promise<void>((resolve) => (this.#onEnd = resolve));
  readonly #context: Context;
  /** The end of stderr and of what was skipped: often the only account of why a server died. */
  readonly #lastWords: string[] = [];
  #transport: Transport | undefined;
  #closing: Promise<void> | undefined;
  #skipped = 0;

  constructor(context: Context) {
    const { maxMessageBytes, observe } = context.settings;
    this.#context = context;
    this.maxMessageBytes = maxMessageBytes;
    this.observe = observe && ((event) => context.events.guard('observe', () => observe(this.#redacted(event))));
    this.dispatcher = new Dispatcher({
      maxInFlight: MAX_IN_FLIGHT,
      onRequest: ({ method, params = {} }, incoming) =>
        method === 'ping' ? {} : context.answerer.answer(method, params, incoming.signal),
      onNotification: (notification) => this.#onNotification(notification),
      onStray: (response) => this.#onStray(response),
    });
  }

  start(transport: Transport): void {
    this.#transport = transport;
    transport.run(this.dispatcher.receive).then(
      () => this.fail(new Error('The transport ended.')),
      (error: unknown) => this.fail(error),
    );
  }

  call(method: string, params?: JsonObject, mirrored?: Record<string, string>): Call {
    return this.dispatcher.call(this.#transport!, method, params, mirrored);
  }

  async notify(method: string): Promise<void> {
    await Promise.race([this.#transport!.notify({ jsonrpc: '2.0', method }), this.ended]);
    if (this.cause) throw this.cause;
  }

  /** Fails what is in flight with `cause`, and releases the process or the sockets. Never rejects. */
  close(cause = new McpwireError('CLOSED', 'The client was closed.')): Promise<void> {
    if (!this.cause) {
      this.briefCause = cause.message;
      this.cause = restate(cause, { message: cause.message + this.#lastOutput(cause), outcome: 'unknown' });
      this.dispatcher.close(this.cause);
      this.#onEnd();
    }
    return (this.#closing ??= (async () => this.#transport?.close())().catch(() => {}));
  }

  awaits(id: Id): boolean {
    return this.dispatcher.awaits(id);
  }

  after(ms: number, ring: () => void): Alarm {
    return new Alarm(this.#context.clock, ms, ring);
  }

  quote(text: string): string {
    return excerpt(this.#context.secrets.redact(text.slice(0, MAX_QUOTED)));
  }

  forgive(fault: string): void {
    this.#context.events.warn('PEER_FAULT', `${this.#context.target} ${fault}`);
  }

  skipped(text: string): void {
    this.forgive(`sent something that is not a JSON-RPC message: ${this.#remember(text)}`);
    if (!this.revision && ++this.#skipped === MAX_SKIPPED_AT_START) {
      this.fail(new McpwireError('NOT_MCP', `The server printed ${this.#skipped} lines and no MCP message.`));
    }
  }

  stderr(line: string): void {
    this.#remember(line);
    this.#context.events.emit('stderr', this.#context.secrets.redact(line));
  }

  lose(error: McpwireError, id?: Id): void {
    if (id !== undefined) this.dispatcher.fail(ourId(id), error);
    else if (this.dispatcher.awaited > 0) this.dispatcher.failAll(error);
    else this.gap(error.message);
  }

  gap(cause: string): void {
    if (!this.cause) this.#context.signals.emit('gap', cause);
  }

  broken(cause: McpwireError): void {
    this.#context.signals.emit('broken', this, cause);
  }

  /** Ends the connection for a cause that is not our own doing. */
  fail(error: unknown): void {
    if (this.cause) return;
    const known = error instanceof McpwireError;
    void this.close(known ? error : new McpwireError('CONNECTION_LOST', messageOf(error), { cause: error }));
    this.broken(this.cause!);
  }

  /** The server's last words, unless the end is our own doing. */
  #lastOutput({ code }: McpwireError): string {
    if (code === 'CLOSED' || code === 'ABORTED' || this.#lastWords.length === 0) return '';
    return ` Its last output:\n  ${this.#lastWords.join('\n  ')}`;
  }

  #remember(text: string): string {
    const quoted = this.quote(text);
    if (this.#lastWords.push(quoted) > LAST_WORDS) this.#lastWords.shift();
    return quoted;
  }

  #onNotification(notification: Notification): void {
    if (this.intercept?.(notification)) return;
    const { method, params } = notification;
    if (method === 'notifications/progress' && isId(params?.progressToken)) {
      const { progressToken, _meta, ...progress } = params;
      this.#context.progress.get(Number(progressToken))?.progressed(progress as unknown as Progress);
    }
    this.#context.signals.emit('notification', notification);
    this.#context.events.emit('notification', params ? { method, params } : { method });
  }

  /** A late answer to a request that we gave up on is dropped in silence. */
  #onStray(response: Response): void {
    const id = ourId(response.id ?? '');
    if (this.awaits(id)) {
      this.forgive(`answered the id ${id} as a string`);
      void this.dispatcher.receive({ ...response, id }, { route: this.#transport! });
    } else if ('error' in response && typeof id !== 'number') {
      this.forgive(`sent an error that names no request: ${this.quote(response.error.message)}`);
    }
  }

  #redacted(event: WireEvent): WireEvent {
    const { secrets } = this.#context;
    if ('text' in event) return { ...event, text: secrets.redact(event.text) };
    return 'headers' in event ? { ...event, headers: secrets.redactHeaders(event.headers) } : event;
  }
}
