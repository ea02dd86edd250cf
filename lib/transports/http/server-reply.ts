/**
 * One HTTP exchange, as the server ends see it.
 *
 * No head is written until the first output. That is what lets a plain answer go out as plain JSON, and an error
 * choose its status. A reply has no timer or listener of its own until it needs one: one clock ticks them all.
 *
 *   empty     a status and no body           finish   a POST's answer, as JSON or as its stream's last event
 *   json      a status and JSON text         end      the stream, once what is queued has been sent
 *   respond   a JSON-RPC response as JSON    cut      the exchange, now
 *   refuse    an error that was thrown
 */
import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { encodeResponse, errorResponse, INVALID_REQUEST, RpcError } from '../../jsonrpc/errors.ts';
import type { Id, Response } from '../../jsonrpc/messages.ts';
import type { Principal } from '../../protocol/principal.ts';
import { isUnavailable } from '../../protocol/server-seam.ts';
import type { Limits } from '../../protocol/server-limits.ts';
import { firstValue, JSON_TYPE, SSE_TYPE } from '../../wire/header-values.ts';
import { formatEvent, KEEP_ALIVE } from '../../wire/sse-writer.ts';
import { BoundedOutbox } from '../server-backlog.ts';
import { encodeAnswer } from '../server-frames.ts';

/** Thrown to answer with an HTTP error. Its body is a JSON-RPC error. */
export class Refusal extends RpcError {
  readonly status: number;
  readonly headers: OutgoingHttpHeaders;

  constructor(status: number, reason: string | RpcError, headers: OutgoingHttpHeaders = {}) {
    const { code, message, data } = typeof reason === 'string' ? new RpcError(INVALID_REQUEST, reason) : reason;
    super(code, message, data);
    this.status = status;
    this.headers = headers;
  }
}

// nginx holds back a response unless told not to, and compressing middleware unless told not to transform it.
const STREAM_HEADERS = {
  'content-type': SSE_TYPE,
  'cache-control': 'no-cache, no-transform',
  'x-accel-buffering': 'no',
};
const RETRY_AFTER = { 'retry-after': '1' };

export function hasLapsed(principal: Principal | undefined): boolean {
  return principal !== undefined && (principal.revoked?.aborted || (principal.expiresAt ?? Infinity) <= Date.now());
}

export class Reply {
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  principal: Principal | undefined;
  /** The id to give a refusal, once the body has been read. */
  requestId: Id | null | undefined;
  /** Called if there is still no head after `silentMs`. */
  whenSilent: (() => void) | undefined;
  // Not one object with the callback: V8 learns to allocate that among old objects, where it holds on to the request.
  silentMs = Infinity;
  /** Called when the server stops waiting for the answer. */
  whenAbandoned: ((reason: string) => void) | undefined;
  readonly #limits: Limits;
  #quietSince = performance.now();
  #stream: BoundedOutbox | undefined;
  #closed: Promise<void> | undefined;
  #markClosed: (() => void) | undefined;

  constructor(request: IncomingMessage, response: ServerResponse, limits: Limits) {
    this.request = request;
    this.response = response;
    this.#limits = limits;
  }

  header(name: string): string | undefined {
    return firstValue(this.request.headers[name]);
  }

  /** Whether more can be written. */
  get open(): boolean {
    return !this.response.writableEnded && !this.gone;
  }

  /** Whether all has been sent, or the connection has broken. */
  get gone(): boolean {
    return this.response.destroyed || this.request.socket.destroyed;
  }

  get streaming(): boolean {
    return this.#stream !== undefined;
  }

  /** Resolves once `gone`. */
  get closed(): Promise<void> {
    return (this.#closed ??= new Promise((resolve) => {
      this.#markClosed = resolve;
      if (this.gone) resolve();
      else this.response.once('close', resolve);
    }));
  }

  empty(status: number, headers?: OutgoingHttpHeaders): void {
    if (this.open)
      this.response.writeHead(status, status === 204 ? headers : { ...headers, 'content-length': 0 }).end();
  }

  json(status: number, text: string, headers?: OutgoingHttpHeaders): void {
    if (!this.open) return;
    this.response.writeHead(status, {
      'content-type': JSON_TYPE,
      'content-length': Buffer.byteLength(text),
      ...headers,
    });
    this.response.end(text);
  }

  respond(response: Response, status = 200, headers?: OutgoingHttpHeaders): void {
    if (isUnavailable(response)) this.json(503, encodeResponse(response), RETRY_AFTER);
    else this.json(status, encodeResponse(response), headers);
  }

  /** Ends a POST with its response, or those of a batch as text, or nothing if the request was cancelled. */
  finish(response: Response | string | undefined, status?: number): void {
    if (this.#stream && response) this.write(formatEvent(encodeAnswer(response)));
    if (this.#stream || !response) this.end();
    else if (typeof response === 'string') this.json(200, response);
    else this.respond(response, status);
  }

  refuse(thrown: unknown): void {
    if (this.response.headersSent) return this.cut();
    const { status, headers } = thrown instanceof Refusal ? thrown : { status: 500, headers: undefined };
    this.respond(errorResponse(this.requestId, thrown), status, headers);
  }

  /** Writes to the event stream, which the first write opens. */
  write(text: string): void {
    if (!this.open) return;
    const { response } = this;
    if (!this.#stream) {
      this.#stream = new BoundedOutbox(response, this.#limits.maxUnsentBytes, () => response.destroy());
      response.writeHead(200, STREAM_HEADERS);
    }
    this.#quietSince = performance.now();
    // An empty write would not send the head.
    if (this.#stream.admits(text)) response.write(text || KEEP_ALIVE);
  }

  /** See `Duplex.room`. */
  room(): Promise<void> | undefined {
    return this.open ? this.#stream?.room() : undefined;
  }

  /** Ends the event stream, having opened it if need be: a request that gets no response still needs a head. */
  end(): void {
    if (!this.#stream) this.write('');
    if (this.open) this.response.end();
  }

  /** Ends the exchange now, whether or not the client is reading. */
  cut(): void {
    if (this.#stream && this.response.writableLength === 0) this.end();
    else this.response.destroy();
  }

  tick(now: number): void {
    // A response that is queued behind another on its connection gets no event when that breaks.
    if (this.gone) return this.#markClosed?.();
    const quietMs = now - this.#quietSince;
    // A plain answer may outlive its token's expiry, since cutting it would lose the result. Nothing outlives revocation.
    if (this.#stream ? hasLapsed(this.principal) : this.principal?.revoked?.aborted) {
      this.cut();
    } else if (this.#stream) {
      if (quietMs >= this.#limits.keepAliveMs) this.write(KEEP_ALIVE);
    } else if (quietMs >= this.silentMs && this.open) {
      this.whenSilent?.();
    }
  }
}
