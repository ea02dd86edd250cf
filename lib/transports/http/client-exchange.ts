/** One request of an HTTP client end: admitted by `Access`, shown to `observe`, and read within the size limit. */
import { McpwireError, type Outcome } from '../../jsonrpc/errors.ts';
import { mediaType, SSE_TYPE } from '../../wire/header-values.ts';
import { describeUrl } from '../../wire/redaction.ts';
import { sseReader, type SseEvent } from '../../wire/sse-reader.ts';
import { tooLarge } from '../client-channel.ts';
import { responseIn } from '../client-leniency.ts';
import type { Link } from '../client-link.ts';
import type { Access } from './client-access.ts';
import type { Agent } from './agent.ts';
import { networkFailure, succeeded, type Answer } from './client-answer.ts';
import { send, type Head, type HttpRequest, type Receiver, type Sending } from './send.ts';

/** What the exchanges of one transport share. */
export interface HttpContext {
  readonly agent: Agent;
  readonly access: Access;
  readonly link: Link;
}

export interface Listener {
  /** The head of a successful answer, before any of its body. */
  onOpen?: (head: Head, url: URL) => void;
  onEvent?: (event: SseEvent) => void;
  onRetry?: (ms: number) => void;
}

/** A refusal's body only explains it, so it is neither read at length nor waited for. */
const MAX_REFUSAL_BYTES = 64 * 1024;
const REFUSAL_WAIT_MS = 1000;

export class HttpExchange {
  /** Resolves when the answer has ended, whatever its status. */
  readonly done: Promise<Answer>;
  #reading: Reading | undefined;
  #aborted: Error | undefined;

  constructor(context: HttpContext, request: HttpRequest, listener: Listener = {}) {
    this.done = context.access.request(request.url, (url, credentials) => {
      if (this.#aborted) throw this.#aborted;
      const headers = Object.assign({}, credentials, request.headers);
      this.#reading = new Reading(context, { method: request.method, url, headers, body: request.body }, listener);
      return this.#reading.answer;
    });
  }

  /** Rejects `done` with `reason`, unless it has settled. Says whether the request can have run. */
  abort(reason: Error = WITHDRAWN): Outcome {
    this.#aborted = reason;
    return this.#reading?.abort(reason) ?? 'unsent';
  }
}

const WITHDRAWN = new McpwireError('ABORTED', 'The request was withdrawn.', { outcome: 'unknown' });

/** One attempt on the wire. */
class Reading implements Receiver {
  readonly answer: Promise<Answer>;
  readonly #link: Link;
  readonly #request: HttpRequest;
  readonly #listener: Listener;
  readonly #sending: Sending;
  readonly #chunks: Buffer[] = [];
  #resolve!: (answer: Answer) => void;
  #reject!: (error: Error) => void;
  #head: Head | undefined;
  #bytes = 0;
  #ended = false;
  #feed: ((chunk?: Buffer) => void) | undefined;
  #refusalTimer: NodeJS.Timeout | undefined;

  constructor({ agent, link }: HttpContext, request: HttpRequest, listener: Listener) {
    this.#link = link;
    this.#request = request;
    this.#listener = listener;
    this.answer = new Promise((resolve, reject) => {
      this.#resolve = resolve;
      this.#reject = reject;
    });
    link.observe?.({
      type: 'request',
      method: request.method,
      url: describeUrl(request.url),
      headers: request.headers,
    });
    if (request.body !== undefined) link.observe?.({ type: 'send', text: request.body });
    this.#sending = send(agent, request, this);
  }

  abort(reason: Error): Outcome {
    clearTimeout(this.#refusalTimer);
    this.#reject(reason);
    const outcome = this.#sending.abort();
    return this.#head?.status === 401 || this.#head?.status === 403 ? 'unsent' : outcome;
  }

  onHead(head: Head): void {
    const { method, url } = this.#request;
    this.#head = head;
    this.#link.observe?.({ type: 'response', method, url: describeUrl(url), ...head });
    if (!succeeded(head)) {
      this.#refusalTimer = setTimeout(() => this.#endEarly(), REFUSAL_WAIT_MS);
      return;
    }
    if (mediaType(head.headers['content-type']) === SSE_TYPE) this.#feed = this.#eventReader();
    this.#listener.onOpen?.(head, url);
  }

  onData(chunk: Buffer): void {
    if (this.#feed) return this.#feed(chunk);
    this.#chunks.push(chunk);
    this.#bytes += chunk.length;
    if (this.#refusalTimer) {
      if (this.#bytes > MAX_REFUSAL_BYTES) this.#endEarly();
    } else if (this.#bytes > this.#link.maxMessageBytes) {
      this.abort(tooLarge(this.#link));
    }
  }

  onEnd(): void {
    clearTimeout(this.#refusalTimer);
    const { method, url } = this.#request;
    const { status, headers } = this.#head!;
    this.#ended = true;
    this.#feed?.();
    const body = this.#feed ? undefined : Buffer.concat(this.#chunks).toString();
    if (body) this.#link.observe?.({ type: 'receive', text: body });
    this.#resolve({ method, url, status, headers, body });
  }

  onError(error: Error, outcome: Outcome): void {
    if (this.#refusalTimer) this.onEnd();
    else this.#reject(networkFailure(this.#request.method, this.#request.url, error, outcome));
  }

  #endEarly(): void {
    this.#sending.abort();
    this.onEnd();
  }

  #eventReader(): (chunk?: Buffer) => void {
    const link = this.#link;
    return sseReader(link.maxMessageBytes, {
      bareIds: true,
      onEvent: (event) => {
        if (this.#ended) {
          // The stream ended inside this event, so its id may be cut short, and only a whole response is of use.
          if (!responseIn(event.data)) return;
          link.forgive('ended an event stream without a blank line');
          event.id = undefined;
        }
        link.observe?.({ type: 'event', id: event.id, event: event.event });
        if (event.data !== '') link.observe?.({ type: 'receive', text: event.data });
        this.#listener.onEvent?.(event);
      },
      onRetry: (ms) => {
        link.observe?.({ type: 'retry', ms });
        this.#listener.onRetry?.(ms);
      },
      onOverflow: () => this.abort(tooLarge(link)),
    });
  }
}
