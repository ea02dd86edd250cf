/**
 * Client end of HTTP+SSE (2024-11-05, Transports, "HTTP with SSE").
 *
 *   GET  /sse             ->  event: endpoint   data: /messages?session_id=…
 *   POST /messages?…      ->  202, with no body
 *   (on the GET stream)   ->  event: message    data: {the response}
 *
 * The client discovers where to POST from the endpoint event, and sends nothing before it. The stream is the session:
 * when it ends, so does this transport. When this transport is tried at all is in `client/candidates.ts`.
 */
import { McpwireError } from '../../jsonrpc/errors.ts';
import type { Id } from '../../jsonrpc/messages.ts';
import { JSON_TYPE, SSE_TYPE } from '../../wire/header-values.ts';
import { describeUrl } from '../../wire/redaction.ts';
import type { SseEvent } from '../../wire/sse-reader.ts';
import type { Duplex } from '../channel.ts';
import { clientChannel, type ClientTransport } from '../client-end.ts';
import { isNotRun } from '../failures.ts';
import { HttpExchange, type HttpClient } from '../http/exchange.ts';
import { responseError, rpcErrorIn, succeeded, type HttpResponse } from '../http/response.ts';
import { bodySaysSessionIsGone, mayHoldMessage } from '../leniency.ts';

const POST_HEADERS = { 'content-type': JSON_TYPE };

export function sseClient(url: URL, http: HttpClient, endpointWaitMs: number): ClientTransport {
  return clientChannel(new SseDuplex(url, http, endpointWaitMs), http.owner);
}

class SseDuplex implements Duplex {
  readonly #url: URL;
  readonly #http: HttpClient;
  readonly #endpointWaitMs: number;
  #onFrame!: (frame: string) => void;
  #stream!: HttpExchange;
  #endpoint: URL | undefined;
  #onEndpointKnown!: () => void;
  readonly #endpointKnown = new Promise<void>((resolve) => (this.#onEndpointKnown = resolve));
  #hasAcceptedPost = false;

  constructor(url: URL, http: HttpClient, endpointWaitMs: number) {
    this.#url = url;
    this.#http = http;
    this.#endpointWaitMs = endpointWaitMs;
  }

  async run(onFrame: (frame: string) => void): Promise<void> {
    const get = `GET ${describeUrl(this.#url)}`;
    const ms = this.#endpointWaitMs;
    let streamUrl = this.#url;
    this.#onFrame = onFrame;
    this.#stream = new HttpExchange(
      this.#http,
      { method: 'GET', url: this.#url, headers: { accept: SSE_TYPE } },
      {
        timeout: { ms, error: new McpwireError('TIMEOUT', `${get} sent no endpoint event in ${ms} ms`) },
        onOpen: (_head, urlAfterRedirects) => (streamUrl = urlAfterRedirects),
        onEvent: (event) => (event.event === 'endpoint' ? this.#onEndpoint(event, streamUrl) : this.#onMessage(event)),
      },
    );

    const response = await this.#stream.response;
    if (this.#endpoint) {
      throw new McpwireError('CONNECTION_LOST', `The server ended the stream of ${get}.`, { outcome: 'unknown' });
    }
    throw responseError(response, this.#http.owner, undefined, succeeded(response) ? ', and no endpoint event' : '');
  }

  send(frame: string, requestId?: Id): Promise<void> {
    if (requestId === undefined) return this.#http.postWithRetries(() => this.#post(frame));
    return this.#http.finishBeforeClose(this.#post(frame, requestId));
  }

  /** The channel holds its requests back while this gives a promise, which is until the endpoint event. */
  room(): Promise<void> | undefined {
    return this.#endpoint ? undefined : this.#endpointKnown;
  }

  async close(): Promise<void> {
    await this.#http.flush();
    this.#stream.abort();
    await this.#http.sender.close();
  }

  /** The endpoint is a URL, relative to the stream's. It must be on the same origin, because credentials go there. */
  #onEndpoint({ data }: SseEvent, streamUrl: URL): void {
    const endpoint = URL.canParse(data.trim(), streamUrl.href) ? new URL(data.trim(), streamUrl) : undefined;
    if (endpoint?.origin !== streamUrl.origin) {
      const named = endpoint ? `on another origin, ${endpoint.origin}` : 'that is no URL';
      const cause = `The stream from ${streamUrl.origin} names an endpoint ${named}. Nothing was sent there.`;
      this.#stream.abort(new McpwireError('INVALID_RESPONSE', cause));
      return;
    }
    this.#stream.clearTimeout();
    this.#endpoint = endpoint;
    this.#onEndpointKnown();
  }

  #onMessage({ event, data }: SseEvent): void {
    if (event === 'message' && data !== '') this.#onFrame(data);
  }

  async #post(body: string, requestId?: Id): Promise<void> {
    const request = { method: 'POST', url: this.#endpoint!, headers: POST_HEADERS, body };
    const onEvent = (event: SseEvent): void => this.#onMessage(event);
    const response = await new HttpExchange(this.#http, request, { requestId, onEvent }).response;
    if (!succeeded(response)) throw this.#refusalError(response, requestId);
    this.#hasAcceptedPost = true;
    // Some servers respond here, as well as on the stream or in its place. The dispatcher takes the first.
    if (mayHoldMessage(response.body)) this.#onFrame(response.body);
  }

  #refusalError(response: HttpResponse, requestId: Id | undefined): McpwireError {
    const { owner } = this.#http;
    const { status, url } = response;
    // Our own server is shutting down. Every POST of this session would reach it, so a new session is needed.
    if (status === 503 && isNotRun(rpcErrorIn(response))) return responseError(response, owner, 'CONNECTION_LOST');
    // A 404 to the first POST means a wrong endpoint. Only a later one means that the session is gone.
    if (this.#hasAcceptedPost && (bodySaysSessionIsGone(response, requestId) ?? status === 404)) {
      return responseError(response, owner, 'SESSION_LOST');
    }
    const prefix = this.#url.pathname.replace(/\/[^/]+\/?$/, '');
    if (status !== 404 || url.pathname.startsWith(prefix)) return responseError(response, owner);
    const remark = `. The endpoint event lacks the prefix ${prefix}: the server may not know that a proxy adds it.`;
    return responseError(response, owner, 'INVALID_RESPONSE', remark);
  }
}
