/**
 * The seam between the dispatcher and every transport.
 *
 * A transport is not a pipe of unrelated messages. Over HTTP each request is an exchange of its own, which can fail
 * or be cancelled alone, so the seam keeps the link between a request and its response in both directions.
 */
import type { Outcome } from './errors.ts';
import type { Message, Notification, Request, Response } from './messages.ts';

/** Somewhere to send messages: a whole connection, or the response stream of one POST. */
export interface Route {
  /** Resolves when there is room for more. */
  notify(notification: Notification): Promise<void>;
  /** Sends a request. Its response comes through `Receive`, like any other message. */
  call(request: Request, exchange: Exchange): Cancel;
}

/** One request of ours, as its transport sees it. */
export interface Exchange {
  /** Values from the request to repeat in HTTP headers, by header name. */
  readonly mirrored?: Record<string, string> | undefined;
  /** Says that no response can come for this one request. */
  fail(error: Error): void;
}

/** Withdraws a request in the transport's own way. Returns `'unsent'` if the request never left. */
export type Cancel = (reason: string) => Outcome | void;

/** What a transport says about an incoming message. */
export interface Arrival {
  /** Where to send the messages that this one causes, such as its progress. */
  readonly route: Route;
}

/**
 * Takes one incoming message. A request's response is the return value, so the code that read the request also
 * writes its response. There is none for other messages, nor for a request that was cancelled.
 */
export type Receive<A extends Arrival = Arrival> = (
  message: Message,
  arrival: A,
) => Promise<Response | undefined> | undefined;

export interface Transport extends Route {
  /** Starts the transport, once. Settles when it ends, and rejects with the cause if `close` did not end it. */
  run(receive: Receive): Promise<void>;
  close(): Promise<void>;
}
