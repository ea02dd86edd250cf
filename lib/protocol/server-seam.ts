/**
 * The seam between a server's meaning (`server/`) and its transport ends. An end reads a request, says who sent it,
 * and asks the service for the answer. Neither side imports the other.
 */
import type { Dispatcher, Handler } from '../jsonrpc/dispatcher.ts';
import { INTERNAL_ERROR, RpcError } from '../jsonrpc/errors.ts';
import type { Notification, Request, Response } from '../jsonrpc/messages.ts';
import type { Arrival } from '../jsonrpc/transport.ts';
import type { MirroredParameter } from './mirrored.ts';
import type { Principal } from './principal.ts';
import type { ProtocolVersion, Revision } from './revisions.ts';
import type { ClientCapabilities, LogLevel } from './types.ts';

export interface Service {
  readonly answer: Handler<Caller>;
  readonly notified: (notification: Notification, caller: Caller) => void;
  /** The scopes that a request needs, for an end that can ask for them with a challenge. */
  scopesFor(request: Request): readonly string[];
  /** The arguments of a request that must be repeated in headers. */
  mirroredBy(request: Request): readonly MirroredParameter[];
}

export interface Caller extends Arrival {
  readonly principal: Principal | undefined;
  /** Absent on a stateless POST. */
  readonly session?: Session;
  /** The revision of a legacy request that has no session to say so. */
  readonly revision?: Revision;
  /** Each open `subscriptions/listen` keeps here the function that ends it gracefully. */
  readonly listens?: Set<() => void>;
}

/** Empty until `initialize`. */
export type SessionState = {
  readonly protocolVersion?: ProtocolVersion;
  readonly clientCapabilities?: ClientCapabilities;
  readonly logLevel?: LogLevel;
};

/** Something that can change, and the notification that says it did. */
export interface Topic {
  readonly name: string;
  readonly notification: Notification;
}

/** What is remembered of a legacy client: in its connection on a channel, in the store on Streamable HTTP. */
export interface Session {
  readonly state: SessionState;
  readonly dispatcher: Dispatcher<Caller>;
  update(changes: SessionState): Promise<void>;
  /** Resolves false, and adds none, if the session would then watch more than `maxTopics`. */
  watch(topics: readonly Topic[], maxTopics: number): Promise<boolean>;
  unwatch(topics: readonly Topic[]): Promise<void>;
}

// Recognised by identity: no error that a handler throws, having perhaps acted, can pass for one of these.
const NOT_RUN = Object.freeze({ retryable: true });

/** Refuses a request that had no effect and may be sent again. Over HTTP this is a 503. */
export function unavailable(cause: string): RpcError {
  return new RpcError(INTERNAL_ERROR, `${cause} The request was not run.`, NOT_RUN);
}

export function isUnavailable(response: Response): boolean {
  return 'error' in response && response.error.data === NOT_RUN;
}

/** For `.catch` on a call to the store. The store's own error may name its address, so it goes no further. */
export function storeFailed(): never {
  throw unavailable("The server's store cannot be reached.");
}

export const SHUTTING_DOWN = 'The server is shutting down.';
