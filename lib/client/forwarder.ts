/** What a bridge adds to `connectSupervisor`, because it passes a server's messages on to a client of its own. */
import type { Notification } from '../jsonrpc/messages.ts';
import type { Revision } from '../protocol/revisions.ts';
import type { Call } from './call.ts';

/** With one, nothing is cached, and a server's process ends even if ours is killed. */
export interface Forwarder {
  /** The legacy revision of its own client. It is offered first, so that nothing need be translated. */
  readonly revision: Revision | undefined;
  /** Gets every notification as it came. `call` is given if its stream, or its subscription's id, names one. */
  onNotification(notification: Notification, call: Call | undefined): void;
  /** Notifications may have been missed. */
  onGap(): void;
  /** Asked after each chunk from the server. While it gives a promise, no more is read. */
  room(): Promise<void> | undefined;
}
