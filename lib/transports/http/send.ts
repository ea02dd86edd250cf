/**
 * One HTTP exchange on undici's `dispatch`, which costs a tenth of `fetch`. It follows no redirect, repeats nothing,
 * and knows whether the request can have reached the server.
 */
import type { Transform } from 'node:stream';
import { createBrotliDecompress, createUnzip } from 'node:zlib';
import type { Dispatcher } from 'undici';
import type { Outcome } from '../../jsonrpc/errors.ts';
import { firstValue, type HeaderMap } from '../../wire/header-values.ts';
import type { Agent } from './agent.ts';

export interface HttpRequest {
  method: string;
  url: URL;
  headers: Record<string, string>;
  body?: string | undefined;
}

export interface Head {
  status: number;
  headers: HeaderMap;
}

/** After `onEnd`, `onError` or an abort, nothing more is called. */
export interface Receiver {
  onHead(head: Head): void;
  /** Part of the body, decompressed. */
  onData(chunk: Buffer): void;
  onEnd(): void;
  onError(error: Error, outcome: Outcome): void;
}

export interface Sending {
  abort(): Outcome;
}

export function send(agent: Agent, { method, url, headers, body }: HttpRequest, receiver: Receiver): Sending {
  const handler = new ExchangeHandler(receiver);
  agent.dispatch({ origin: url.origin, path: url.pathname + url.search, method, headers, body }, handler);
  return handler;
}

const DECOMPRESSORS = new Map<string | undefined, () => Transform>([
  ['gzip', createUnzip],
  ['x-gzip', createUnzip],
  ['deflate', createUnzip],
  ['br', createBrotliDecompress],
]);

const ABORTED = new Error('The exchange was aborted.');

class ExchangeHandler implements Dispatcher.DispatchHandler, Sending {
  #receiver: Receiver | undefined;
  /** Set once the request has a socket. From then on even a reset does not prove that it was not delivered. */
  #controller: Dispatcher.DispatchController | undefined;
  #decompressor: Transform | undefined;
  #empty = true;

  constructor(receiver: Receiver) {
    this.#receiver = receiver;
  }

  abort(): Outcome {
    this.#receiver = undefined;
    this.#decompressor?.destroy();
    this.#controller?.abort(ABORTED);
    return this.#controller ? 'unknown' : 'unsent';
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    if (this.#receiver) this.#controller = controller;
    else controller.abort(ABORTED);
  }

  onResponseStart(controller: Dispatcher.DispatchController, status: number, headers: HeaderMap): void {
    if (status < 200) return;
    this.#decompressor = DECOMPRESSORS.get(firstValue(headers['content-encoding'])?.toLowerCase())?.()
      .on('data', (chunk: Buffer) => this.#receiver?.onData(chunk))
      .on('drain', () => controller.resume())
      .on('end', () => this.#end())
      .on('error', (error) => this.onResponseError(controller, error));
    this.#receiver?.onHead({ status, headers });
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    this.#empty = false;
    if (!this.#decompressor) this.#receiver?.onData(chunk);
    else if (!this.#decompressor.write(chunk)) controller.pause();
  }

  onResponseEnd(): void {
    if (this.#decompressor && !this.#empty) this.#decompressor.end();
    else this.#end();
  }

  onResponseError(_controller: Dispatcher.DispatchController, error: Error): void {
    const receiver = this.#receiver;
    receiver?.onError(error, this.abort());
  }

  #end(): void {
    const receiver = this.#receiver;
    this.#receiver = undefined;
    receiver?.onEnd();
  }
}
