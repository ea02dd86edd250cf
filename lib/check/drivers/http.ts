/** Recorded HTTP requests to one origin. A body is read as what it is, not as what its label says. */
import { createAgent, describeNetworkError } from '../../transports/http/agent.ts';
import type { Agent } from '../../transports/http/agent.ts';
import { send } from '../../transports/http/send.ts';
import type { HttpRequest } from '../../transports/http/send.ts';
import { firstValue, SSE_TYPE } from '../../wire/header-values.ts';
import { sseReader } from '../../wire/sse-reader.ts';
import type { SseEvent } from '../../wire/sse-reader.ts';
import { at, messagesIn, parse } from '../json.ts';
import { mergeHeaders } from './driver.ts';
import type { Endpoint, Headers } from './driver.ts';
import { Exchange } from './exchange.ts';
import type { Flaw } from './exchange.ts';
import { MAX_MESSAGE_BYTES } from './recorder.ts';
import type { Recorder } from './recorder.ts';

const MAX_REDIRECTS = 3;

export interface Sending {
  verb: string;
  url?: URL | undefined;
  headers?: Headers;
  body?: string;
  /** The body of a success should be a message, so it is recorded as a frame even when it is none. */
  expectsMessage?: boolean;
  onEnd?(): void;
}

export class HttpDriver {
  readonly #endpoint: Endpoint;
  readonly #recorder: Recorder;
  readonly #agent: Agent;

  static async open(endpoint: Endpoint, recorder: Recorder): Promise<HttpDriver> {
    return new HttpDriver(endpoint, recorder, await createAgent(endpoint.url, endpoint.tls));
  }

  private constructor(endpoint: Endpoint, recorder: Recorder, agent: Agent) {
    this.#endpoint = endpoint;
    this.#recorder = recorder;
    this.#agent = agent;
  }

  /** A request with no message. Resolves at the head of a stream, and at the end of any other body. */
  async fetch(sending: Sending, ms = this.#endpoint.timeoutMs): Promise<Exchange> {
    const exchange = this.begin(sending);
    await this.#recorder.until(() => exchange.end ?? exchange.mediaType === SSE_TYPE, ms);
    return exchange;
  }

  begin(sending: Sending): Exchange {
    const exchange = new Exchange('http');
    this.#recorder.exchanges.push(exchange);
    this.send(exchange, sending);
    return exchange;
  }

  send(exchange: Exchange, sending: Sending): void {
    const { verb: method, url = this.#endpoint.url, body } = sending;
    const headers = mergeHeaders(this.#endpoint.headers, sending.headers ?? {});
    exchange.verb = method;
    this.#attempt(exchange, { method, url, headers, body }, sending, 0);
  }

  async close(): Promise<void> {
    for (const exchange of this.#recorder.exchanges) exchange.abort();
    await this.#agent.destroy();
  }

  #attempt(exchange: Exchange, request: HttpRequest, sending: Sending, attempts: number): void {
    const recorder = this.#recorder;
    const { method, url, headers, body } = request;
    recorder.log({ type: 'request', method, url: url.href, headers }, exchange);
    if (body !== undefined) recorder.log({ type: 'send', text: body }, exchange);

    const reader = new BodyReader(exchange, recorder);
    let redirect: URL | undefined;
    const finish = (by: 'server' | 'network'): void => {
      reader.end(sending.expectsMessage === true && by === 'server');
      exchange.end = { by, time: performance.now() };
      sending.onEnd?.();
      recorder.changed();
    };
    exchange.abort = () => {
      inFlight.abort();
      exchange.end ??= { by: 'checker', time: performance.now() };
    };
    const inFlight = send(this.#agent, request, {
      onHead: (head) => {
        recorder.log({ type: 'response', method, url: url.href, ...head }, exchange);
        const keepsMethod = [307, 308].includes(head.status) || (method === 'GET' && [301, 302].includes(head.status));
        const location = firstValue(head.headers.location);
        redirect = keepsMethod && attempts < MAX_REDIRECTS ? withinOrigin(location, url) : undefined;
        if (!redirect) Object.assign(exchange, head);
      },
      onData: (chunk) => void (redirect ?? reader.feed(chunk)),
      onEnd: () => {
        if (redirect) this.#attempt(exchange, { ...request, url: redirect }, sending, attempts + 1);
        else finish('server');
      },
      onError: (error, outcome) => {
        const reason = describeNetworkError(error);
        recorder.log({ type: 'note', text: reason }, exchange);
        // A server may close an idle socket just as it is used again. Only a second reset is its doing.
        const repeatable = exchange.status === undefined && outcome === 'unknown' && exchange.method !== 'tools/call';
        if (repeatable && attempts === 0) return this.#attempt(exchange, request, sending, 1);
        if (exchange.status === undefined) exchange.over = reason;
        finish('network');
      },
    });
  }
}

/** A URL that the server gave, if it may be followed. */
export function withinOrigin(reference: string | undefined, base: URL): URL | undefined {
  const url = reference !== undefined && URL.canParse(reference, base.href) ? new URL(reference, base) : undefined;
  return url?.origin === base.origin ? url : undefined;
}

class BodyReader {
  readonly #exchange: Exchange;
  readonly #recorder: Recorder;
  readonly #strict = new TextDecoder('utf-8', { fatal: true });
  readonly #chunks: Buffer[] = [];
  #bytes = 0;
  #invalid = false;
  #feedEvents: ((chunk: Buffer) => void) | undefined;

  constructor(exchange: Exchange, recorder: Recorder) {
    this.#exchange = exchange;
    this.#recorder = recorder;
  }

  feed(chunk: Buffer): void {
    try {
      if (!this.#invalid) this.#strict.decode(chunk, { stream: true });
    } catch {
      this.#invalid = true;
    }
    this.#exchange.form ??= this.#sniff(chunk.toString('latin1', 0, 16));
    if (this.#exchange.form === 'events') return (this.#feedEvents ??= this.#readEvents())(chunk);
    this.#bytes += chunk.length;
    if (this.#bytes > MAX_MESSAGE_BYTES) this.#recorder.overflow();
    else this.#chunks.push(chunk);
  }

  end(expectsMessage: boolean): void {
    const exchange = this.#exchange;
    const text = new TextDecoder().decode(Buffer.concat(this.#chunks));
    exchange.body = text;
    if (text.trim() === '') return;
    const isMessage = exchange.succeeded
      ? messagesIn(parse(text)).length > 0
      : at(parse(text), 'jsonrpc') !== undefined;
    if (isMessage || (expectsMessage && exchange.succeeded)) {
      this.#recorder.receive(text, { carrier: exchange, flaws: this.#flaws(text) });
    } else {
      this.#recorder.log({ type: 'receive', text }, exchange);
    }
  }

  #sniff(start: string): 'events' | 'text' {
    if (/^\s*[{[]/.test(start)) return 'text';
    return this.#exchange.mediaType === SSE_TYPE || /^(data|event|id|retry)?:/.test(start) ? 'events' : 'text';
  }

  #readEvents(): (chunk: Buffer) => void {
    return sseReader(MAX_MESSAGE_BYTES, {
      onEvent: (event) => this.#event(event),
      onOverflow: () => this.#recorder.overflow(),
      onRetry: (ms) => {
        this.#exchange.retryMs = ms;
        this.#recorder.log({ type: 'retry', ms }, this.#exchange);
      },
    });
  }

  #event(event: SseEvent): void {
    const { id, event: type, data } = event;
    const carrier = this.#exchange;
    carrier.events.push(event);
    this.#recorder.log({ type: 'event', id, event: type }, carrier);
    if (data.trim() === '') return;
    // Events of other types, such as a heartbeat, are not messages unless they hold one.
    if (type === 'message' || messagesIn(parse(data)).length > 0) {
      this.#recorder.receive(data, { carrier, event, flaws: this.#flaws(data) });
    } else {
      this.#recorder.log({ type: 'receive', text: data }, carrier);
    }
  }

  #flaws(text: string): Flaw[] {
    return this.#invalid && text.includes('\uFFFD') ? ['not-utf-8'] : [];
  }
}
