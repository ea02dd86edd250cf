/**
 * Client end of Streamable HTTP (Transports, "Streamable HTTP").
 *
 *   POST /mcp   a request        ->  200, JSON: the answer
 *                                or  200, an event stream: related messages, then the answer
 *   POST /mcp   anything else    ->  202
 *
 * That is all of the modern era, where headers repeat parts of the body and closing the stream cancels the request.
 * The legacy era adds a session, which is `client-session.ts`.
 */
import { McpwireError, RpcError } from '../../jsonrpc/errors.ts';
import type { Id, Notification, Request } from '../../jsonrpc/messages.ts';
import type { Cancel, Exchange, Receive, Transport } from '../../jsonrpc/transport.ts';
import { METHODS } from '../../protocol/methods.ts';
import { JSON_TYPE, SSE_TYPE } from '../../wire/header-values.ts';
import type { SseEvent } from '../../wire/sse-reader.ts';
import { cancellation } from '../channel.ts';
import { answering } from '../client-channel.ts';
import { refusal, succeeded, type Answer } from '../http/client-answer.ts';
import { HttpExchange, type HttpContext, type Listener } from '../http/client-exchange.ts';
import { attributeError, errorInBody, mayHoldMessage, readMessages } from '../client-leniency.ts';
import { Session } from './client-session.ts';
import { EventStream } from './client-stream.ts';

const POST_HEADERS = { accept: `${JSON_TYPE}, ${SSE_TYPE}`, 'content-type': JSON_TYPE };
/** A server should end a stream after its answer. Waiting for that keeps the socket for the next request. */
const LINGER_MS = 1000;

export class StreamableHttpClient implements Transport {
  readonly #url: URL;
  readonly #http: HttpContext;
  readonly #session: Session;
  readonly #arrival = { route: this };
  readonly #reply: ReturnType<typeof answering>;
  #receive!: Receive;
  #ended!: () => void;

  constructor(url: URL, http: HttpContext) {
    this.#url = url;
    this.#http = http;
    this.#session = new Session(url, http, POST_HEADERS, (text) => this.#deliver(text));
    this.#reply = answering(http.link, (body) => this.#session.tell(body));
  }

  /** No single socket is the connection, so only `close` ends it. */
  run(receive: Receive): Promise<void> {
    this.#receive = receive;
    return new Promise((resolve) => (this.#ended = resolve));
  }

  async notify(notification: Notification): Promise<void> {
    await this.#session.tell(JSON.stringify(notification));
    if (notification.method === 'notifications/initialized') this.#session.listen();
  }

  call(request: Request, exchange: Exchange): Cancel {
    const stream = new EventStream();
    this.#ask(request, JSON.stringify(request), exchange, stream).catch((error: Error) => exchange.fail(error));
    return (reason) => {
      const outcome = stream.stop();
      // To a legacy server a closed stream is only a network fault.
      const mustSay = outcome !== 'unsent' && !exchange.mirrored && !METHODS.get(request.method)?.opening;
      if (mustSay) this.notify(cancellation(request, reason)).catch(() => {});
      return outcome;
    };
  }

  async close(): Promise<void> {
    await this.#session.end();
    await this.#http.agent.destroy();
    this.#ended();
  }

  /** A modern request is one that mirrors its body in headers. */
  async #ask(request: Request, body: string, { mirrored }: Exchange, stream: EventStream): Promise<void> {
    const { link } = this.#http;
    const session = mirrored ? undefined : this.#session;
    const waiting = session?.readyFor(request);
    if (waiting) await waiting;
    if (stream.stopped) return;

    let linger: NodeJS.Timeout | undefined;
    const listener: Listener = {
      onOpen: (head) => request.method === 'initialize' && session?.begin(request, head),
      onRetry: (ms) => stream.noteRetry(ms),
      onEvent: (event) => {
        this.#onEvent(event, request.id, stream);
        if (!link.awaits(request.id)) linger ??= setTimeout(() => stream.stop(), LINGER_MS);
      },
    };
    const headers = { ...POST_HEADERS, ...(mirrored ?? session?.headers()) };
    try {
      const answer = await stream.read(
        new HttpExchange(this.#http, { method: 'POST', url: this.#url, headers, body }, listener),
      );
      if (!succeeded(answer)) throw session?.lostBy(answer, request.id) ?? this.#refused(answer, request.id);
      if (answer.body !== undefined) return this.#onBody(answer, request.id);
      if (link.awaits(request.id)) throw refusal(answer, link, 'CONNECTION_LOST', ', which ended without the response');
    } catch (error) {
      if (!session || !stream.resumableAfter(error)) throw error;
      await session.resume(stream, listener, () => link.awaits(request.id));
    } finally {
      clearTimeout(linger);
    }
  }

  #onEvent(event: SseEvent, id: Id, stream: EventStream): void {
    if (event.event === 'endpoint') {
      stream.stop(new McpwireError('NOT_MCP', 'POST was answered with an endpoint event, which is HTTP+SSE'));
    } else if (stream.note(event)) {
      this.#deliver(event.data, id);
    }
  }

  #onBody(answer: Answer, id: Id): void {
    const { link } = this.#http;
    if (mayHoldMessage(answer.body)) this.#deliver(answer.body, id);
    // A server that only acknowledges the request can still answer it on the standing stream.
    if (!link.awaits(id) || (answer.status === 202 && this.#session.listening)) return;
    throw refusal(answer, link, link.revision ? 'INVALID_RESPONSE' : 'NOT_MCP', ', which is not the response');
  }

  /** A JSON-RPC error is the server's answer even under an error status, unless that status has a meaning of its own. */
  #refused(answer: Answer, id: Id): Error {
    const cause = refusal(answer, this.#http.link);
    const response = errorInBody(answer.body ?? '');
    const { status } = answer;
    if (!response || !([400, 404, 405, 422].includes(status) || (status === 500 && response.id === id))) return cause;
    return Object.assign(new RpcError(response.error.code, response.error.message, response.error.data), { cause });
  }

  /** `id` is the request whose answer this text is part of. */
  #deliver(text: string, id?: Id): void {
    const { link } = this.#http;
    for (const message of readMessages(text, link)) {
      if (id !== undefined) attributeError(message, id);
      void this.#receive(message, this.#arrival)?.then(this.#reply);
    }
  }
}
