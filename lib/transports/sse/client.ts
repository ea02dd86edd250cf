/**
 * Client end of HTTP+SSE (2024-11-05, Transports, "HTTP with SSE").
 *
 *   GET  /sse             ->  event: endpoint   data: /messages?session_id=…
 *   POST /messages?…      ->  202, no answer
 *   (on the GET stream)   ->  event: message    data: {the answer}
 *
 * The stream is the session: when it ends, so does this transport.
 */
import { McpwireError } from '../../jsonrpc/errors.ts';
import type { Id } from '../../jsonrpc/messages.ts';
import type { Transport } from '../../jsonrpc/transport.ts';
import { JSON_TYPE, SSE_TYPE } from '../../wire/header-values.ts';
import { describeUrl } from '../../wire/redaction.ts';
import type { SseEvent } from '../../wire/sse-reader.ts';
import type { Duplex } from '../channel.ts';
import { clientChannel } from '../client-channel.ts';
import { refusal, succeeded, type Answer } from '../http/client-answer.ts';
import { HttpExchange, type HttpContext } from '../http/client-exchange.ts';
import { persistently, Underway } from '../http/client-underway.ts';
import { blamesSession, mayHoldMessage } from '../client-leniency.ts';

const POST_HEADERS = { 'content-type': JSON_TYPE };

/** `patienceMs` bounds the wait for the `endpoint` event. */
export function sseClient(url: URL, http: HttpContext, patienceMs: number): Transport {
  return clientChannel(new SseDuplex(url, http, patienceMs), http.link);
}

class SseDuplex implements Duplex {
  readonly #url: URL;
  readonly #http: HttpContext;
  readonly #patienceMs: number;
  readonly #posts = new Underway();
  #onFrame!: (frame: string) => void;
  #stream!: HttpExchange;
  #opening: Promise<void> | undefined;
  #endpoint: URL | undefined;
  #hasAccepted = false;

  constructor(url: URL, http: HttpContext, patienceMs: number) {
    this.#url = url;
    this.#http = http;
    this.#patienceMs = patienceMs;
  }

  async run(onFrame: (frame: string) => void): Promise<void> {
    const { link } = this.#http;
    const get = `GET ${describeUrl(this.#url)}`;
    const silence = new McpwireError('TIMEOUT', `${get} sent no endpoint event in ${this.#patienceMs} ms`);
    const patience = link.after(this.#patienceMs, () => this.#stream.abort(silence));
    let opened: () => void;
    let base = this.#url;
    this.#opening = new Promise((resolve) => (opened = resolve));
    this.#onFrame = onFrame;

    const onEvent = (event: SseEvent): void => {
      if (event.event !== 'endpoint') return this.#onMessage(event);
      patience.clear();
      this.#takeEndpoint(event.data.trim(), base);
      if (this.#endpoint) opened();
    };
    const request = { method: 'GET', url: this.#url, headers: { accept: SSE_TYPE } };
    this.#stream = new HttpExchange(this.#http, request, { onOpen: (_head, url) => (base = url), onEvent });

    const answer = await this.#stream.done.finally(() => patience.clear());
    if (!this.#endpoint) throw refusal(answer, link, undefined, succeeded(answer) ? ', and no endpoint event' : '');
    throw new McpwireError('CONNECTION_LOST', `The server ended the stream of ${get}.`, { outcome: 'unknown' });
  }

  send(frame: string, isRequest?: boolean): Promise<void> {
    return this.#posts.add(isRequest ? this.#post(frame) : persistently(() => this.#post(frame)));
  }

  room(): Promise<void> | undefined {
    return this.#endpoint ? undefined : this.#opening;
  }

  async close(): Promise<void> {
    await this.#posts.finish();
    this.#stream.abort();
    await this.#http.agent.destroy();
  }

  #takeEndpoint(reference: string, base: URL): void {
    const endpoint = URL.canParse(reference, base.href) ? new URL(reference, base) : undefined;
    if (endpoint?.origin === base.origin) {
      this.#endpoint = endpoint;
      return;
    }
    const named = endpoint ? `on another origin, ${endpoint.origin}` : 'that is no URL';
    const cause = `The stream from ${base.origin} names an endpoint ${named}. Nothing was sent there.`;
    this.#stream.abort(new McpwireError('INVALID_RESPONSE', cause));
  }

  #onMessage({ event, data }: SseEvent): void {
    if (event === 'message' && data !== '') this.#onFrame(data);
  }

  async #post(body: string): Promise<void> {
    const request = { method: 'POST', url: this.#endpoint!, headers: POST_HEADERS, body };
    const answer = await new HttpExchange(this.#http, request, { onEvent: (event) => this.#onMessage(event) }).done;
    if (!succeeded(answer)) throw this.#refusal(answer, body);
    this.#hasAccepted = true;
    // Some servers answer here, as well as on the stream or in its place. The dispatcher takes the first.
    if (mayHoldMessage(answer.body)) this.#onFrame(answer.body);
  }

  #refusal(answer: Answer, sent: string): McpwireError {
    const { link } = this.#http;
    if (this.#hasAccepted && blamesSession(answer, (JSON.parse(sent) as { id?: Id }).id))
      return refusal(answer, link, 'SESSION_LOST');
    const prefix = this.#url.pathname.replace(/\/[^/]+\/?$/, '');
    if (answer.status !== 404 || answer.url.pathname.startsWith(prefix)) return refusal(answer, link);
    const remark = `. The endpoint event lacks the prefix ${prefix}: the server may not know that a proxy adds it.`;
    return refusal(answer, link, 'INVALID_RESPONSE', remark);
  }
}
