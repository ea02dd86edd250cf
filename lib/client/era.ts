/** A connection whose handshake is done. `legacy.ts` and `modern.ts` each implement this; nothing above them knows which. */
import type { JsonObject } from '../jsonrpc/messages.ts';
import type { Revision } from '../protocol/revisions.ts';
import type { Implementation, LogLevel, ServerCapabilities } from '../protocol/types.ts';
import type { Connection } from './connection.ts';
import type { Operation } from './operation.ts';

export interface ServerFacts {
  readonly serverInfo: Implementation | undefined;
  readonly capabilities: ServerCapabilities;
  readonly instructions: string | undefined;
}

/** The changes that the caller wants to hear of. */
export interface Wanted {
  readonly tools: boolean;
  readonly otherLists: boolean;
  readonly uris: ReadonlySet<string>;
}

export interface Era {
  readonly connection: Connection;
  readonly revision: Revision;
  readonly facts: ServerFacts;

  /** Carries a request to its final result. */
  request(operation: Operation): Promise<JsonObject>;
  setLogLevel(level: LogLevel): Promise<void>;
  /** Makes the server's subscriptions match. Resolves with the URIs that it refused, and why. */
  follow(wanted: Wanted): Promise<Map<string, Error>>;
  /** After the server was out of reach: whether what it held for this connection is still there. */
  survived(): Promise<boolean>;
  /** The connection is being replaced: ends whatever would otherwise stay in flight for ever. */
  retire(): void;
}
