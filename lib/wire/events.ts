/** What `observe` receives: each thing that crosses the wire, with credentials redacted. */
import type { HeaderMap } from './header-values.ts';

export type WireEvent =
  /** The text of a line, a frame, a body or an event's data. */
  | { type: 'send' | 'receive'; text: string }
  /** The head of an HTTP request or a WebSocket upgrade. */
  | { type: 'request'; method: string; url: string; headers: HeaderMap }
  | { type: 'response'; method: string; url: string; status: number; headers: HeaderMap }
  /** The fields of a server-sent event. Its data, if any, follows as `receive`. */
  | { type: 'event'; id: string | undefined; event: string }
  | { type: 'retry'; ms: number };
