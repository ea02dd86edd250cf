/**
 * One event stream, which may outlive the connections that carry it (2025-11-25, Streamable HTTP, "Resumability and
 * Redelivery"). It remembers where it got to, and how long to wait before asking for the rest.
 */
import { McpwireError, type Outcome } from '../../jsonrpc/errors.ts';
import { backoffMs, LONG_LIVED_MS } from '../../protocol/backoff.ts';
import type { SseEvent } from '../../wire/sse-reader.ts';
import type { Answer } from '../http/client-answer.ts';
import type { HttpExchange } from '../http/client-exchange.ts';

export class EventStream {
  stopped = false;
  #lastEventId: string | undefined;
  #begun = false;
  #retryMs = 0;
  /** Connections in a row that were short and brought no message. */
  #fruitless = 0;
  #readSince = 0;
  #exchange: HttpExchange | undefined;
  #wake: (() => void) | undefined;

  get resumable(): boolean {
    return this.#lastEventId !== undefined;
  }

  /** Only a lost connection is resumed. An event that was too large would be as large the second time. */
  resumableAfter(error: unknown): boolean {
    return this.resumable && error instanceof McpwireError && error.code === 'CONNECTION_LOST';
  }

  /** The header that asks for the rest. Its bytes are the id in UTF-8. */
  position(): Record<string, string> {
    return this.#lastEventId === undefined
      ? {}
      : { 'last-event-id': Buffer.from(this.#lastEventId).toString('latin1') };
  }

  forgetPosition(): void {
    this.#lastEventId = undefined;
  }

  read(exchange: HttpExchange): Promise<Answer> {
    this.#exchange = exchange;
    this.#readSince = performance.now();
    return exchange.done;
  }

  /** Records an event, and says whether it carries a message. One that only gives an id does not. */
  note({ id, event, data }: SseEvent): boolean {
    this.#begun = true;
    if (id !== undefined) this.#lastEventId = /^\P{Cc}+$/u.test(id) ? id : undefined;
    if (event !== 'message' || data === '') return false;
    this.#fruitless = 0;
    return true;
  }

  noteRetry(ms: number): void {
    this.#retryMs = ms;
  }

  /** Waits for the longest of the backoff, the stream's `retry` and a `Retry-After`. Says whether to go on. */
  async pause(retryAfterMs = 0): Promise<boolean> {
    if (this.stopped) return false;
    if (performance.now() - this.#readSince > LONG_LIVED_MS) this.#fruitless = 0;
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
      timer = setTimeout(resolve, backoffMs(this.#fruitless++, Math.max(this.#retryMs, retryAfterMs)));
    });
    clearTimeout(timer);
    return !this.stopped;
  }

  /** Says whether the request that began the stream can have run. */
  stop(reason?: Error): Outcome {
    this.stopped = true;
    this.#wake?.();
    const outcome = this.#exchange?.abort(reason) ?? 'unsent';
    return this.#begun ? 'unknown' : outcome;
  }
}
