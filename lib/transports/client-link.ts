/** What the client end of a transport may ask of the client above it, and what it may tell it. */
import type { McpwireError } from '../jsonrpc/errors.ts';
import type { Id } from '../jsonrpc/messages.ts';
import type { Revision } from '../protocol/revisions.ts';
import type { WireEvent } from '../wire/events.ts';

export interface Link {
  readonly maxMessageBytes: number;
  /** Undefined until the handshake has agreed on one. */
  readonly revision: Revision | undefined;
  /** Set when the server names no session, so that nothing shows whether it has restarted. */
  sessionless: boolean;
  /** Undefined when nobody observes, so that no event is built. It redacts what it is given. */
  readonly observe: ((event: WireEvent) => void) | undefined;

  /** Whether a request of ours still awaits its response, which may have come by another stream. */
  awaits(id: Id): boolean;
  /** Runs `ring` after `ms` on the client's clock, which stops while a person is being asked. */
  after(ms: number, ring: () => void): { clear(): void };
  /** The start of a peer's text, fit for an error: redacted, printable and short. */
  quote(text: string): string;

  /** The server broke a rule, and we went on. */
  forgive(fault: string): void;
  /** The server sent something that is no message. */
  skipped(text: string): void;
  stderr(line: string): void;
  /** A response was unreadable. Without its id, every request in flight may be the one. */
  lose(error: McpwireError, id?: Id): void;
  /** Notifications may have been missed. */
  gap(cause: string): void;
  /** The session is gone or the server is out of reach, though the transport has not ended. */
  broken(cause: McpwireError): void;
}
